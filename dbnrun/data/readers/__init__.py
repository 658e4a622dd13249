"""Readers for each supported file format and directory layout."""
