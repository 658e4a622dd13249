"""The `dbnrun` command as a process of its own."""

import atexit
import gc

from dbnrun.cli import main


def launch() -> None:
    """Run the CLI with less garbage collection, which would scan the libraries' objects."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    main(prog_name="dbnrun")


if __name__ == "__main__":
    launch()
