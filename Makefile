PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
BENCHMARKS ?= speed tcia mayo without_pairs methods claims strategies dose catalogue memory projector kills outages scale masking privacy dashboard

.PHONY: setup demo test pytest lint bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/fedct demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint pytest

pytest: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

bench: setup
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done
