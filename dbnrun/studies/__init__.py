"""The published experiments, each of which trains its runs and writes a report."""
