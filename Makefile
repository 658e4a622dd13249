# Each target sets up what it needs in .venv. `make help` lists them.
PYTHON ?= python3
JOBS ?= 2
DEVICE ?= cpu
BIN := .venv/bin
WITHOUT_TORCH := --ignore tests/backend/pytorch
IN_PARALLEL := -n auto --maxprocesses 4 --dist worksteal
SOURCES := $(shell find dbnrun configs datasets/fonts -type f -not -path '*/__pycache__/*')
PARTS := table fonts rbms example curves filters gradients
REPORTS := paper paper-seeds paper-sensitivity letters-best captcha mnist mnist-labels \
  mnist-pool mnist-default suggest mnist-likelihood autoencoder generative

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help test test-torch lint test-lowest tables pool unlabelled equilibrium races races-cuda bench bench-commands \
  bench-convolution bench-libraries bench-default bench-resume clean $(REPORTS) $(PARTS:%=paper-%)

help: ## this list
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{printf "  %-19s %s\n", $$1, $$2}'
	@echo "  paper-PART          one part of paper: $(PARTS)"

test: .venv/dev ## the tests that need no PyTorch
	$(BIN)/pytest -q $(IN_PARALLEL) $(WITHOUT_TORCH)

test-torch: .venv/dev ## install PyTorch, and test its back end on DEVICE and data.encoder
	$(BIN)/pip install -q --no-compile -e '.[encoder]' -c tests/backend/pytorch/constraints.txt
	DBNRUN_TEST_DEVICE=$(DEVICE) $(BIN)/pytest -q $(IN_PARALLEL) tests/backend/pytorch

test-lowest: .venv/dev ## the tests, with the lowest declared version of each dependency
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install -q --python .venv-lowest --resolution lowest-direct -e '.[test]'
	.venv-lowest/bin/pytest -q $(IN_PARALLEL) $(WITHOUT_TORCH)

lint: .venv/dev ## ruff, mypy and the one-way import rule
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

paper: ## the article's tables and figures, in results/paper/report.md
paper-seeds: ## the article's table over 10 seeds
paper-sensitivity: ## the same under each choice that the article leaves open
letters-best: ## our best recipe on the article's letters
captcha: ## what 100,000 unlabelled captchas are worth
mnist: ## MNIST error, with and without augmentation
mnist-labels: ## MNIST with 100, 1,000 and 10,000 labels, with and without pre-training
mnist-pool: ## the same with self-training on the unlabelled images
mnist-default: ## the untouched default config on MNIST with 100 labels
suggest: ## labels that `dbnrun suggest` chose, against random ones
mnist-likelihood: ## exact, AIS and reverse AIS log-likelihoods on MNIST
autoencoder: ## deep autoencoders on MNIST, beside principal components
generative: ## the belief net with label units: its MNIST error and its samples

$(REPORTS): %: results/%/report.md
$(PARTS:%=paper-%): paper-%: results/paper/%.md

# Make decides when to look again. `dbnrun report` retrains only what a change really affects.
results/%/report.md: $(SOURCES) | .venv/installed
	$(BIN)/dbnrun report $* --jobs $(JOBS)

$(PARTS:%=results/paper/%.md): results/paper/%.md: $(SOURCES) | .venv/installed
	$(BIN)/dbnrun report paper-$* --jobs $(JOBS)

bench: .venv-bench/installed ## training speed beside the peers, which get their own environment
	JAX_PLATFORMS=cpu .venv-bench/bin/python tests/benchmarks/training.py

races: .venv-bench/installed ## whole processes, from the file to a result, beside PyTorch and JAX
	JAX_PLATFORMS=cpu .venv-bench/bin/python tests/benchmarks/races.py

races-cuda: .venv-bench/installed ## the back end's tests and the races, on a GPU
	.venv-bench/bin/pip install -q -e '.[test,cuda]' 'jax[cuda13]'
	PATH="$(CURDIR)/.venv-bench/bin:$$PATH" tests/benchmarks/gpu.sh

bench-convolution: .venv-bench/installed ## a convolutional training step beside PyTorch's
	.venv-bench/bin/python tests/benchmarks/convolution.py

bench-commands: .venv/dev ## the time of everything else that users wait for
	$(BIN)/python tests/benchmarks/commands.py

bench-libraries: .venv/dev ## predicting beside ONNX Runtime, and reading beside PyArrow
	$(BIN)/python tests/benchmarks/libraries.py

bench-default: .venv/dev ## the default config's accuracy beside scikit-learn's MLP
	$(BIN)/python tests/benchmarks/default_config.py

tables: .venv/dev ## the default config beside boosted trees; needs TABLES and UCI_LETTERS
	$(BIN)/pip install -q catboost
	$(BIN)/python tests/benchmarks/tables.py

pool: .venv/dev ## whether awkward unlabelled rows do harm; also needs CIFAR
	$(BIN)/python tests/benchmarks/pool.py

unlabelled: .venv/dev ## likelihoods, outliers and missing cells; also needs DENSITY and OUTLIERS
	$(BIN)/python tests/benchmarks/unlabelled.py

equilibrium: .venv-bench/installed ## modes, likelihoods, contacts and ratings, beside rbms; needs SEQUENCES
	.venv-bench/bin/python tests/benchmarks/equilibrium.py

bench-resume: .venv/dev ## 50 kills at random moments, each resumed and checked
	KILLS=50 $(BIN)/pytest -q $(IN_PARALLEL) tests/runs/test_kills.py

clean: ## delete results/ and the environments; runs/ stays
	rm -rf results .venv .venv-bench .venv-lowest build dbnrun.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e '.[dev]'
	touch $@ .venv/installed

.venv-bench/installed: pyproject.toml tests/benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e . -r tests/benchmarks/requirements.txt
	touch $@
