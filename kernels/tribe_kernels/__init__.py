"""Triton kernels, each beside its PyTorch reference. This package knows only torch and triton."""
