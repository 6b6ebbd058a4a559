"""Features -> rows: the plain and the fused network, and what runs them over a whole input."""
