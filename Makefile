PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8
BENCHMARKS ?= epochs forces bandwidth nn operations projects sampling files command accuracy soak
# `make bench CPU=avx2` holds edgefuse and every peer to AVX2.
CPU ?= $(or $(EDGEFUSE_CPU),host)

.PHONY: demo test test-gpu test-full lint bench reproduce

demo: .venv/.runtime
	$(BIN)/edgefuse train

test: lint test-gpu
	$(PYTEST)

test-gpu: .venv/.test
	$(PYTEST) --backend gpu
	$(PYTEST) --backend compiler

test-full: export EDGEFUSE_FULL = 1
test-full: test

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers
	EDGEFUSE_CPU=$(CPU) $(BIN)/python -m benchmarks
	for name in $(BENCHMARKS); do EDGEFUSE_CPU=$(CPU) $(BIN)/python -m benchmarks.$$name || exit; done

reproduce: .venv/.reproduce
	$(BIN)/python -m reproduce

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.peers: .venv/.runtime
	$(INSTALL) --editable '.[chem,peers]'
	$(INSTALL) --no-deps dgl dgllife alignn matgl jarvis-tools pydantic-settings python-dotenv spglib toolz xmltodict
	@touch $@

.venv/.reproduce: .venv/.runtime
	$(INSTALL) --editable '.[reproduce]'
	@touch $@

.venv/.test: .venv/.peers
	$(INSTALL) --editable '.[test]'
	@touch $@
