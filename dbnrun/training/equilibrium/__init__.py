"""Training an RBM in equilibrium, so that it is right as a model of the data."""
