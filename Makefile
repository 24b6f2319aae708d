# `make run` and `make test` set up what they need in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
ARGS ?= method=icluf data=brca

.PHONY: run test lint gpu

run: $(VENV)/.installed
	$(VENV)/bin/python scripts/run.py $(ARGS)

test: $(VENV)/.installed-dev
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# The GPU tests, then the same timings on the GPU and on all cores. All cohorts are generated.
TIMED ?= '^(fit|predict|growth)/'
gpu: $(VENV)/.installed-dev
	STRATIFY_GPU_TESTS=1 $(VENV)/bin/python -m pytest -q -rs tests/test_gpu.py
	$(VENV)/bin/python scripts/speed.py $(TIMED) --threads $$(nproc) --device cuda --out results/speed-gpu
	$(VENV)/bin/python scripts/speed.py $(TIMED) --threads $$(nproc) --device cpu --out results/speed-cpu

# torch goes first, in the version that the project is tested with.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet torch==2.13.0
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@
