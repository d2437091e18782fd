PYTHON ?= python3
VENV ?= .venv
TESTED_EXTRAS = acp,contree,datasets,mcp,modal,programbench,ray

.PHONY: run test lint extras pins

run: $(VENV)/.installed
	@$(VENV)/bin/treadle $(ARGS)

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -q -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	for platform in linux darwin win32; do $(VENV)/bin/mypy --platform $$platform || exit; done
	$(VENV)/bin/lint-imports

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -c constraints.txt -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -c constraints.txt -e '.[dev]'
	@touch $@ $(VENV)/.installed

extras: $(VENV)/.installed-dev
	$(VENV)/bin/python -m pip install -q -c constraints.txt -e '.[$(TESTED_EXTRAS)]'

pins:
	$(PYTHON) -m venv --clear .cache/pins
	.cache/pins/bin/python -m pip install -q -e '.[dev,$(TESTED_EXTRAS)]'
	.cache/pins/bin/python -m pip freeze --exclude-editable > constraints.txt
