# Each target sets up what it needs in .venv, given only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= --numprocesses 2 --dist loadgroup

.PHONY: demo test quick lint bench broker

demo: .venv/with-base
	$(BIN)/streamest run configs/fleet.toml --restart

test: .venv/with-test
	$(BIN)/pytest $(WORKERS)

# The tests that need no Java, browser or other server.
quick: .venv/with-test
	$(BIN)/pytest $(WORKERS) -m "not slow"

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-test .venv/with-bench
	$(BIN)/python -m benchmarks $(ONLY)

broker:
	$(PYTHON) -m tests.kafka.broker

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
