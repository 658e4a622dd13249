"""The training algorithms: contrastive divergence, backpropagation and up-down."""
