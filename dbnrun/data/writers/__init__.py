"""Writing imputed values into a table, leaving every other cell unchanged."""
