"""What a model can express, and what it misses."""
