"""Ops for a video transformer's forward pass: `fused` and `fp8` on Triton, and their references."""
