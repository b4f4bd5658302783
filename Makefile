PYTHON ?= python3
BIN := .venv/bin
# Each test process starts a Ray of its own, which takes about 2 GB.
PYTEST := -m pytest --numprocesses 2 --dist loadfile
GPU_TESTS := tests/rllib tests/training tests/whatif tests/replay tests/offline tests/checks \
	tests/capture tests/test_algorithms.py

.PHONY: install lab test test-gpu lint messages bench docs examples zoo compat

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(INSTALL_FLAGS) --constraint constraints.txt --editable '.[tutorials,dev]'
	touch $@

# The venv goes first on PATH so that the notebook's kernel is the venv's Python.
lab: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab $(LAB_FLAGS) notebooks/01_first_look.ipynb

test: install
	$(BIN)/python $(PYTEST) $(PYTEST_FLAGS)

# Where a test builds an algorithm, its learner is on the GPU.
test-gpu: install
	$(BIN)/python $(PYTEST) --gpu $(GPU_TESTS) $(PYTEST_FLAGS)

lint: install node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npx eslint rlinspect
	npx tsc

messages: install
	$(BIN)/python -m tests.support.messages

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund

bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

docs: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[docs]'
	$(BIN)/python -m docs.build_site

examples: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[examples]'
	$(BIN)/python -m tests.examples $(EXAMPLES_FLAGS)

zoo: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[zoo]'
	$(BIN)/python -m tests.zoo $(ZOO_FLAGS)

# The core tests, on the oldest and on the newest combination that rlinspect supports.
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.13
CORE_TESTS := tests/store tests/episodes tests/widgets tests/checks tests/rllib tests/replay \
	tests/training tests/formats tests/offline tests/disk tests/capture tests/whatif tests/sharing

compat: .venv/oldest/installed .venv/newest/installed
	.venv/oldest/bin/python $(PYTEST) $(CORE_TESTS) $(PYTEST_FLAGS)
	.venv/newest/bin/python $(PYTEST) $(CORE_TESTS) $(PYTEST_FLAGS)

.venv/oldest/installed: pyproject.toml constraints-oldest.txt
	$(OLDEST_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints-oldest.txt --editable '.[tutorials,dev]'
	touch $@

.venv/newest/installed: pyproject.toml constraints.txt
	$(NEWEST_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt 'ray[default]' --editable '.[tutorials,dev]'
	touch $@
