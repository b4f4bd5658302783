PYTHON ?= python3
BIN := .venv/bin

.PHONY: install lab test lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[tutorials,dev]'
	touch $@

# The venv goes first on PATH so that the notebook's kernel is the venv's Python.
lab: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab $(LAB_FLAGS) notebooks/01_first_look.ipynb

test: install
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: install node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npx eslint rlinspect

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund

bench: install
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)
