"""These ops run what lies between the matrix products of the language model, Llama.

`kernels` runs them with Triton, and `reference` in plain PyTorch. `protocol.LanguageOps` describes both.
The products are left to cuBLAS, and attention to PyTorch.
"""
