"""Ops for a video transformer's forward pass: `fused` on Triton, and `reference` in PyTorch."""
