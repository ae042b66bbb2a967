PYTHON ?= python3
BIN := .venv/bin
export WANDB_MODE := offline
export WANDB_ERROR_REPORTING := false

.PHONY: run test test-slow test-lengthy test-gpu lint docs wheels

run: .venv/installed
	$(BIN)/dclfw fit --config synthetic

test: .venv/installed
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: .venv/installed
	$(BIN)/pytest -n 2 -m "slow and not lengthy"

test-lengthy: .venv/installed
	$(BIN)/pytest -n 2 -m lengthy

test-gpu: .venv/installed
	DCLFW_TEST_GPU=1 $(BIN)/pytest -n 4 -m gpu

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs site

# What a GPU machine with Python 3.12, PyTorch and Lightning usually lacks, for one that has no network.
wheels: .venv/installed
	rm -rf wheels
	$(BIN)/pip wheel --no-deps --wheel-dir wheels "antlr4-python3-runtime==4.9.*" lightly
	$(BIN)/pip download --dest wheels --find-links wheels --only-binary :all: --python-version 3.12 \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 wandb omegaconf hydra-core lazy-loader clevercsv
	$(BIN)/pip download --dest wheels --no-deps --only-binary :all: --python-version 3.12 \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 pycocotools "segmentation-models-pytorch<0.6"

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
