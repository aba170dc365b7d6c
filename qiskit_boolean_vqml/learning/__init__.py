"""Ways to find weights: training, convex fits, synthesis and junta search."""
