"""The run directory: its manifest, files, lock and migrations."""
