"""What the benchmarks share: data, a description of the machine, and their pages."""

import os
import platform
import statistics
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from dbnrun.config.loading import load_config
from dbnrun.data.builtin.generated import ensure_generated
from dbnrun.io import files
from dbnrun.io.tables import Table

RESULTS = Path("results/bench").absolute()


def load_generated(config, split):
    """The x and y of one part of a bundled config's data."""
    settings = load_config(config)
    with np.load(ensure_generated(settings.data, settings.seed) / f"{split}.npz") as arrays:
        return arrays["x"], arrays["y"]


def describe_machine():
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    return (
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, "
        f"NumPy {np.__version__} on {blas['internal_api']} {blas['version']} with "
        f"{blas.get('architecture', 'default')} kernels and {blas['num_threads']} threads."
    )


def format_timings(seconds):
    time_range = f" ({min(seconds):.3g}–{max(seconds):.3g})" * (len(seconds) > 1)
    return f"{statistics.median(seconds):.3g}{time_range}"


def write_report(name, tables):
    """Write and print a page of {title: (header, rows)}."""
    sections = [describe_machine() + "\n"]
    for number, (title, (header, rows)) in enumerate(tables.items(), 1):
        table = Table(header, rows)
        files.write_text(RESULTS / f"{name}-{number}.csv", table.to_csv())
        sections.append(f"## {title}\n\n{table.to_markdown()}")
    files.write_text(RESULTS / f"{name}.md", "\n".join(sections))
    print("\n".join(sections))
