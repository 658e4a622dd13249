"""Writing files: atomically, and with users' text kept as text."""
