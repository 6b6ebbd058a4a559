"""The fused steps of TRIBE's encoder. They serve `tribe`, take its shapes, and are not a stable interface."""
