"""Growing a sparse polynomial on data, which gives an ensemble its members."""
