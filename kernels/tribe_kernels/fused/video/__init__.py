"""These ops run the forward pass of the video encoder, V-JEPA 2.

Four modules provide the same functions, which `protocol.VideoOps` describes:

- `kernels` runs them with Triton.
- `reference` runs them in plain PyTorch. The `torch` backend uses it.
- `fp8` runs them with Triton on 8-bit operands.
- `fp8_reference` simulates the rounding of `fp8` in plain PyTorch.

With `kernels` on sm_90, a transformer block takes seven launches: two norms, the product in `qkv`, attention,
`linear_gelu`, and two products that are left to cuBLAS. `tribe` replays a whole clip from a CUDA graph,
because the threads that decode video would otherwise delay the launches from Python.
"""
