# Each target does its own set-up, in .venv. It needs only Python and make.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

# Packages are installed uncompiled, which is much quicker for PyTorch, so Python must be free to cache them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: $(VENV)/.plain
	$(BIN)/sar-detect demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -ra --durations=10

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

$(VENV)/.plain: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --prefer-binary --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/pyvenv.cfg
	@echo "Installing the tests' packages. PyTorch is among them, so the first time takes minutes."
	$(BIN)/python -m pip install --quiet --prefer-binary --no-compile --editable ".[train,dev]"
	touch $@
