#!/usr/bin/env bash
# Tests and times the PyTorch back end on an NVIDIA GPU. Arguments select races.
set -euo pipefail
cd "$(dirname "$0")/../.."
DBNRUN_TEST_DEVICE=cuda python -m pytest -q -n auto --maxprocesses 8 tests/backend/pytorch
python tests/benchmarks/races.py --cuda "$@"
