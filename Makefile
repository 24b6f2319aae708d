# `make run` and `make test` set up what they need in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
ARGS ?= method=icluf data=brca

.PHONY: run test lint

run: $(VENV)/.installed
	$(VENV)/bin/python scripts/run.py $(ARGS)

test: $(VENV)/.installed-dev
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# torch goes first, in the version that the project is tested with.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet torch==2.13.0
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@
