PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
CPU_TORCH = torch==2.13.0+cpu

.PHONY: demo test test-install lint bench results

demo: $(VENV)/installed
	$(BIN)/python -m adawarp_monai.workflows.demo runs/demo

test: $(VENV)/installed-dev
	$(BIN)/pytest $(ONLY)

# Installs a wheel in a new environment outside the checkout, and uses it there.
# FROM is what pip builds it from, such as git+file://$PWD.
FROM ?= .
test-install:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; unset PYTHONPATH; \
	$(MAKE) -s VENV="$$work/env" PIP_OPTIONS=--no-compile "$$work/env/with-torch"; \
	"$$work/env/bin/pip" wheel -q --no-deps -w "$$work" '$(FROM)'; \
	"$$work/env/bin/pip" install -q --no-compile "$$work"/*.whl pytest; \
	cp -R tests "$$work"; cd "$$work"; CHECKOUT='$(CURDIR)' env/bin/python -m pytest -q tests/installed.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m tests.benchmarks $(ONLY)

results: $(VENV)/installed-bench
	$(BIN)/python -m tests.benchmarks $(or $(ONLY),heart-accuracy cines heart-peers experiments abdomen-experiments brains analyses)

# On Linux, plain `torch` brings gigabytes of CUDA libraries, so a machine without a GPU takes the CPU build:
# from pip's own sources if they have it, and otherwise from PyTorch's.
$(VENV)/with-torch:
	$(PYTHON) -m venv $(VENV)
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(BIN)/pip install -q $(PIP_OPTIONS) $(CPU_TORCH) 2>/dev/null || \
		$(BIN)/pip install -q $(PIP_OPTIONS) $(CPU_TORCH) --index-url https://download.pytorch.org/whl/cpu; \
	fi
	touch $@

$(VENV)/installed: pyproject.toml $(VENV)/with-torch
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
