PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-all test-faults gpu-check lint results bench-grouping bench-indexing bench-overhead

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/cl-lightning fit --config experiments/quickstart.yaml

PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# The everyday tier. It needs no network.
test: install
	$(PYTEST) -m "not (slow or network or faults or gpu)" $(PYTEST_ARGS)

# Then the slow tier, and the tests that download real weights.
test-all: test
	$(PYTEST) -m "(slow or network) and not (faults or gpu)" $(PYTEST_ARGS)

# Kills, nodes, SLURM and leaks. SLURM and the full disk need root, and are skipped without.
test-faults: install
	$(BIN)/pytest -m faults -rs $(PYTEST_ARGS)

# Needs no download. To try the check itself without a GPU: make gpu-check DEVICE=cpu SIZE=tiny
DEVICE ?= cuda
SIZE ?= gpu
gpu-check: install
	$(BIN)/python -c 'import sys, torch; "$(DEVICE)" == "cpu" or torch.cuda.is_available() or sys.exit("PyTorch finds no GPU.")'
	CHECK_DEVICE=$(DEVICE) $(BIN)/pytest -m gpu --numprocesses auto --maxprocesses 6 tests/gpu
	$(BIN)/cl-lightning bench --device $(DEVICE) --size $(SIZE) --repeats 1

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Some hours on a CPU, and it resumes. RESULTS_ARGS='--data FOLDER --out FOLDER' moves its files.
results: install
	$(BIN)/python benchmarks/results.py $(RESULTS_ARGS)

bench-overhead: install
	$(BIN)/python benchmarks/overhead.py $(FIT_ARGS)

bench-grouping: install
	$(BIN)/python benchmarks/grouping.py

bench-indexing: install
	$(BIN)/python benchmarks/indexing.py
