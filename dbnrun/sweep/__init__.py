"""Many runs at once: grids, workers and comparisons."""
