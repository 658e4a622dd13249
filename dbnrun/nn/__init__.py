"""Feed-forward networks: parameters, layers, activations and backpropagation."""
