"""From table columns to bits."""
