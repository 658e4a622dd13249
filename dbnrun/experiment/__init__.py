"""From one config to one run directory. Start at `pipeline.py`."""
