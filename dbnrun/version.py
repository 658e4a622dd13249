"""The version of dbnrun."""

__version__ = "0.3.0"
