PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-full lint bench

demo: .venv/.runtime
	$(BIN)/edgefuse train

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8

test-full: export EDGEFUSE_FULL = 1
test-full: test

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.peers: .venv/.runtime
	$(INSTALL) --editable '.[peers]'
	$(INSTALL) --no-deps dgl
	@touch $@

.venv/.test: .venv/.peers
	$(INSTALL) --editable '.[test]'
	@touch $@
