"""Rules on the source that import-linter's layers do not cover."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import dbnrun

ROOT = Path(dbnrun.__file__).parent
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in ROOT.rglob("*.py")
}


@pytest.mark.parametrize(
    ("pattern", "allowed"),
    [
        (r'"auto"', "config/|experiment/resolve|estimator"),  # the last has unlabelled_marker
        (r"isinstance\([^)]*(Classification|Regression|Reconstruction|Task)", "tasks/"),
        (
            r'"(classify|regress|autoencode)"',
            "tasks/|config/schema|config/identity|runs/migrations",
        ),
        (r"\bthreads?\b|contiguous|fortran|numba|backend\.numpy", "(?!models|nn|optim|training)"),
        (r"import torch", "backend/torch/"),
    ],
)
def test_pattern_occurs_only_in_its_package(pattern, allowed):
    matches = [name for name, source in SOURCES.items() if re.search(pattern, source)]
    assert [name for name in matches if not re.match(allowed, name)] == []


def test_imports_have_no_cycle():
    modules = {
        "dbnrun." + re.sub(r"(/?__init__)?\.py$", "", name).replace("/", "."): source
        for name, source in SOURCES.items()
    }
    graph = {name: set() for name in modules}
    for name, source in modules.items():
        for node in ast.walk(ast.parse(source)):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                submodule = f"{node.module}.{alias.name}"
                graph[name].add(submodule if submodule in modules else node.module)
    assert set(TopologicalSorter(graph).static_order()) >= set(modules)
