PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# uv unpacks wheels in parallel and skips byte-compilation. It does not read pip's configuration, so pass the index on.
INDEX_URL = $(or $(PIP_INDEX_URL),$(shell $(BIN)/pip config get global.index-url 2>/dev/null))
INSTALL = $(BIN)/uv pip install --quiet --python $(BIN)/python --system-certs $(INDEX_URL:%=--default-index '%') \
	--constraint constraints.txt --editable
# Python must then cache bytecode on first import, or every process spends seconds compiling PyTorch.
unexport PYTHONDONTWRITEBYTECODE
# One thread for each worker process, so that the workers do not oversubscribe the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 8 --dist loadfile

.PHONY: demo test bench gpu

demo: .venv/.base
	$(BIN)/flowop demo --overwrite

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(PYTEST)

bench: .venv/.bench

gpu: .venv/.dev .venv/.bench
	$(BIN)/python benchmarks/gpu.py
	$(BIN)/pytest -q

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/uv
	@echo Installing the dependencies into .venv
	@$(INSTALL) .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/uv
	@echo Installing the dependencies into .venv
	@$(INSTALL) '.[$*]'
	touch $@
