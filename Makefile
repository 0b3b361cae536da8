PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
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
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) python3)

gpu: export PYTHONPATH := $(CURDIR)/platform:$(PYTHONPATH)
gpu:
	$(GPU_PYTHON) benchmarks/gpu.py $(PARTS) $(DATA:%=--data %) $(RESULTS:%=--results %)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: TARGET = .
.venv/installed-dev: TARGET = .[dev]
.venv/installed .venv/installed-dev: pyproject.toml constraints.txt .python-version
	@$(PYTHON) --version | grep -F ' $(PYTHON_VERSION).' || \
		{ echo "textray needs Python $(PYTHON_VERSION). Name it with: make PYTHON=PATH"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '$(TARGET)'
	@touch .venv/installed $@
