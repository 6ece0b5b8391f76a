# `make test` and `make demo` work on a fresh machine: tools/setup installs what they need.
BIN := .venv/bin
PYTEST := -m pytest -q -n auto --maxprocesses 8 $(ARGS)
STANDIN := $(BIN)/python -m tests.support.standin

.PHONY: test demo lint test-cuda12 test-windows benchmark setup

test: setup
	$(BIN)/python $(PYTEST)
ifeq ($(wildcard /dev/nvidiactl),)
	$(STANDIN) $(PYTEST)
# Once more with validation above the test layer, where it sees exported semaphores as it does on a real GPU.
	VKCUDA_TEST_VALIDATE_ABOVE=1 $(STANDIN) $(PYTEST) $(addprefix tests/interop/test_,lending.py ownership.py stateful.py)
endif

demo:
	@tools/setup .venv .
	$(BIN)/vkcuda demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-cuda12:
	@tools/setup .venv-cuda12 '.[test]' 'cuda-bindings==12.9.*' 'cuda-toolkit==12.9.*' nvidia-cuda-nvcc-cu12
	.venv-cuda12/bin/python -m tests.support.standin $(PYTEST) tests/cuda tests/interop

test-windows: setup
	tools/test-windows $(ARGS)

benchmark: setup
	$(BIN)/python -m benchmarks $(ARGS)

setup:
	@tools/setup .venv '.[dev]'
