PYTHON ?= python3
BIN := .venv/bin
export WANDB_MODE := offline
export WANDB_ERROR_REPORTING := false

.PHONY: run test test-slow lint docs

run: .venv/installed
	$(BIN)/dclfw fit --config synthetic

test: .venv/installed
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: .venv/installed
	$(BIN)/pytest -n 2 -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/api.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
