PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: install demo docs test test-all test-faults gpu-check lint results bench-grouping bench-indexing bench-long bench-overhead bench-photos bench-start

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

# The manual, in site/. A warning, such as a broken link, is an error.
docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# The unranked tables of docs/results.md and docs/meat.md. Runs that OUT holds are kept; all of them take some hours on a CPU.
# RESULTS_ARGS='--data FOLDER --out FOLDER' stands for DATA and OUT.
option = $(patsubst --$(1)=%,%,$(filter --$(1)=%,$(subst --$(1) ,--$(1)=,$(strip $(RESULTS_ARGS)))))
DATA = $(or $(call option,data),~/.cache/cl-lightning/data)
OUT = $(or $(call option,out),docs/results)
results: install
	$(BIN)/python benchmarks/cifar100_small.py $(DATA)
	$(BIN)/cl-lightning study --config studies/small_classes --out $(OUT)/classes --data.root $(DATA)/cifar100-small
	if [ -d $(DATA)/pacs-small ]; then $(BIN)/cl-lightning study --config studies/small_tasks --out $(OUT)/tasks --data.root $(DATA); \
	else echo '$(DATA) holds no pacs-small, so the table of tasks stays as it is.'; fi
	$(BIN)/python docs/generate/tables.py

bench-overhead: install
	$(BIN)/python benchmarks/overhead.py $(FIT_ARGS)

bench-long: install
	$(BIN)/python benchmarks/long.py

bench-photos: install
	$(BIN)/python benchmarks/cifar100_small.py $(DATA)
	$(BIN)/python benchmarks/photos.py $(DATA)

bench-start: install
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/start.py $(START_ARGS)

bench-grouping: install
	$(BIN)/python benchmarks/grouping.py

bench-indexing: install
	$(BIN)/python benchmarks/indexing.py
