PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8
APT := $(if $(filter 0,$(shell id -u)),,sudo) apt-get install --no-install-recommends --yes
KERNEL_TESTS := tests/compiler tests/regions tests/backends/test_maths.py tests/backends/test_extremes.py \
	tests/backends/test_products.py
BENCHMARKS ?= epochs forces potentials indexing bandwidth nn operations projects sampling files command busy accuracy soak
# `make bench CPU=avx2` holds edgefuse and every peer to AVX2.
CPU ?= $(or $(EDGEFUSE_CPU),host)

.PHONY: demo test test-gpu test-windows test-arm test-full lint docs bench reproduce

demo: .venv/.runtime
	$(BIN)/edgefuse train

test: lint test-gpu
	$(PYTEST)

test-gpu: .venv/.test
	$(PYTEST) --backend gpu
	$(PYTEST) --backend compiler tests/gpu

test-windows: $(BIN)/python
	PYTHON=$(BIN)/python scripts/test_on_windows.sh

test-arm: .venv/.test
	command -v qemu-aarch64 && command -v aarch64-linux-gnu-gcc || $(APT) qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	$(PYTEST) -p tests.support.aarch64 $(KERNEL_TESTS)

test-full: export EDGEFUSE_FULL = 1
test-full: test

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html"

bench: .venv/.potentials .venv/.text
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

# MACE pins an older e3nn, and the others' requirements clash with a current PyTorch, so each gets a folder of its own.
.venv/.potentials: .venv/.peers
	$(INSTALL) chgnet e3nn sevenn
	$(INSTALL) --no-deps --upgrade --target .venv/apart/mace mace-torch==0.3.17 e3nn==0.4.4 configargparse gitdb \
		GitPython h5py lightning-utilities lmdb prettytable python-hostlist smmap torch-ema torchmetrics wcwidth
	$(INSTALL) --no-deps --upgrade --target .venv/apart/models chemprop==2.3.1 orb-models==0.5.5 schnetpack==2.1.1 \
		absl-py antlr4-python3-runtime==4.9.3 dill dirsync dm-tree fasteners h5py hydra-core lightning \
		lightning-utilities multiprocess omegaconf progressbar pytorch-lightning six torch-ema torchmetrics wrapt
	@touch $@

.venv/.text: .venv/.runtime
	$(INSTALL) --editable '.[text]'
	@touch $@

.venv/.docs: .venv/.runtime
	$(INSTALL) --editable '.[docs]'
	@touch $@

.venv/.reproduce: .venv/.peers
	$(INSTALL) --editable '.[reproduce]'
	@touch $@

.venv/.test: .venv/.peers
	$(INSTALL) --editable '.[test]'
	@touch $@
