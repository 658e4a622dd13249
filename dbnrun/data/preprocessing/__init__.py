"""From raw features to model inputs and back: scaling, encoding and data augmentation."""
