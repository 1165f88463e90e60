PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-search test-slow test-stack

demo: .venv/installed
	$(BIN)/loadgen run

test: .venv/installed-dev
	$(BIN)/python -m compileall -q loadgen  # the tests start hundreds of processes
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 4 --dist worksteal  # four, since many tests wait on a child process

test-search: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal -m 'search and not slow'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-stack: .venv/installed-dev
	runners/stack/install.sh llamacpp litellm
	$(BIN)/pytest -q -m 'stack and not slow'

test-slow: .venv/installed-dev
	runners/stack/install.sh llamacpp litellm
	$(BIN)/pytest -q -m slow

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
