"""The exact simulator: circuits become tapes, and a planner picks how to run them."""
