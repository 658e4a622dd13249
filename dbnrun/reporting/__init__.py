"""The figures of runs, comparisons and studies. Matplotlib makes them slow to import."""
