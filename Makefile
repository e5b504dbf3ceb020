# Needs only Python 3.11+ and make. uv goes into .tools, and the project into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

# On a GPU machine, `doctor --fix` puts the build of ONNX Runtime that suits the driver over the CPU's.
GPU ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo 1)
BUILD := $(if $(filter 1,$(GPU)),gpu,cpu)

.PHONY: lab test pytest lint setup

lab: setup
	$(BIN)/workbench lab $(ARGS)

test: lint pytest

pytest: setup
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

# mypy cannot follow the folders that install under `workbench.*`, so it reads an installed copy.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint build/lib
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --no-cache --target build/lint .
	cd build/lint && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache workbench

setup: .venv/$(BUILD).ready

.venv/%.ready: pyproject.toml uv.lock | $(UV)
	$(if $(wildcard .venv/$(if $(filter gpu,$*),cpu,gpu).ready),rm -rf .venv)
	$(UV) sync --locked --inexact --compile-bytecode --python $(PYTHON)
	$(if $(filter gpu,$*),$(BIN)/workbench doctor --fix --provider cuda || echo "Going on without CUDA.")
	touch $@

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv
