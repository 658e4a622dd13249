"""Semi-supervised learning: label propagation, pseudo-labelling, and the choice to use them."""
