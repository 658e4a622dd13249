"""The PyTorch back end. It supplies arrays, ops and random numbers, and uses no autograd."""
