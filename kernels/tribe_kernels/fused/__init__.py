"""These kernels run the forward passes of `tribe`'s brain encoder, video encoder and language model.

They compute no gradients, take the shapes that `tribe` uses, and are not a stable interface. They share their
attention, norm and product code with the public ops. Each has a PyTorch reference, which the tests run in
float64.
"""
