PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-ray test-system lint gpu

demo: .venv/installed
	$(BIN)/textray demo

test: .venv/installed-dev
	$(BIN)/pytest --ignore tests/system -m "not ray and not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest --ignore tests/system -m "slow and not ray"

test-ray: .venv/installed-dev
	$(BIN)/pytest --ignore tests/system -m ray

test-system: .venv/installed-dev
	$(BIN)/pytest tests/system

# It installs nothing, so that it runs on a machine that has little more than PyTorch.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))

gpu: export PYTHONPATH := $(CURDIR)/platform:$(PYTHONPATH)
gpu:
	$(GPU_PYTHON) benchmarks/gpu.py $(PARTS) $(DATA:%=--data %) $(RESULTS:%=--results %)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14) and "textray needs Python 3.11, 3.12 or 3.13. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@
