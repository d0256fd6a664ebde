PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: train test slow lint bench gpu peers

train: $(VENV)/.base
	$(BIN)/funcnet train $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not slow' $(ARGS)

slow: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)
	$(BIN)/python -m pytest -n 2 --dist worksteal --simulate-cards tests/kernels/test_on_a_card.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: peers
	@$(BIN)/python -m benchmarks $(ARGS)

# On a machine with an NVIDIA card. The doctor goes first, as it fails without one.
# JAX and this PyTorch are both built for CUDA 13, and so share NVIDIA's libraries.
gpu: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable '.[cuda,peers]' 'torch==2.13.0'
	$(BIN)/funcnet doctor --device gpu
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks --device gpu $(ARGS)

peers: $(VENV)/.peers

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("funcnet needs Python 3.11 or newer: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.base

# The version that docs/reference/performance.md was measured against.
$(VENV)/.peers: pyproject.toml | $(BIN)/pip
	@$(BIN)/pip install --quiet --editable '.[peers]' 'torch==2.13.0' >&2
	@touch $@
