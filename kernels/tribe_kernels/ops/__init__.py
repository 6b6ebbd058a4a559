"""The public ops: each one's checks, PyTorch reference and gradient. `gpu/` holds their kernels."""
