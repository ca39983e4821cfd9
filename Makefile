PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
CPU_TORCH = torch==2.13.0+cpu

.PHONY: demo test lint bench results

demo: $(VENV)/installed
	$(BIN)/python -m adawarp_monai.workflows.demo runs/demo

test: $(VENV)/installed-dev
	$(BIN)/pytest

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m tests.benchmarks $(ONLY)

results: $(VENV)/installed-bench
	$(BIN)/python -m tests.benchmarks $(or $(ONLY),heart-accuracy cines heart-peers experiments)

# On Linux, plain `torch` brings gigabytes of CUDA libraries, so a machine without a GPU takes the CPU build:
# from pip's own sources if they have it, and otherwise from PyTorch's.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(BIN)/pip install -q $(CPU_TORCH) 2>/dev/null || \
		$(BIN)/pip install -q $(CPU_TORCH) --index-url https://download.pytorch.org/whl/cpu; \
	fi
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
