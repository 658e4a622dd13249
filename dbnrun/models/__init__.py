"""Energy-based models, their samplers, and their partition function."""
