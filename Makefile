PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint bench-grouping bench-indexing

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/cl-lightning fit --config experiments/quickstart.yaml

# Without a network: make test PYTEST_ARGS='-m "not network"'
test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench-grouping: install
	$(BIN)/python benchmarks/grouping.py

bench-indexing: install
	$(BIN)/python benchmarks/indexing.py
