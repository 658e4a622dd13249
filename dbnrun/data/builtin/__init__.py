"""The data sets that dbnrun makes or fetches itself."""
