"""A solve as a differentiable function of JAX or PyTorch."""
