"""The NumPy back end, with its Numba kernels."""
