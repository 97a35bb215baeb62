# Each target sets up what it needs in .venv. PYTHON chooses the interpreter.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest
PYTEST_ARGS ?=

.PHONY: demo lab test lint mypy typescript pytest install-check api bundles

demo: .venv/.base
	$(BIN)/python scripts/demo.py

lab: .venv/.dev
	$(BIN)/jupyter lab notebooks/tour.ipynb

test: lint mypy typescript pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/python labextension/build.py --check

mypy: .venv/.dev
	@if $(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then $(BIN)/mypy; \
	else echo "SKIPPED mypy: it needs IPython 9's annotations, and so Python 3.11"; fi

ifneq ($(shell command -v npm),)
typescript: labextension/node_modules
	npm --prefix labextension run lint
	npm --prefix labextension run typecheck
else ifeq ($(SOT_NOTEBOOK_REQUIRE_ALL),1)
typescript:
	$(error npm is not on PATH, and SOT_NOTEBOOK_REQUIRE_ALL is set)
else
typescript:
	@echo "SKIPPED the TypeScript checks: npm is not on PATH"
endif

# One worker a core, so one thread a worker. conftest.py makes the groups, which keep their
# order so that no long one comes last.
pytest: .venv/.dev
	OMP_NUM_THREADS=1 $(PYTEST) -q -n auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder \
		--nbval --nbval-current-env --nbval-sanitize-with notebooks/nbval.cfg $(PYTEST_ARGS)

# Builds the last commit and installs it in new environments, so it needs a package index.
install-check: .venv/.dev
	$(PYTEST) -q --tb=short tests/release/check_install.py

# After adding a public name.
api: .venv/.dev
	$(BIN)/python -m tests.release.promise

# After a change under labextension/src. An install copies the extension, so it is done again.
bundles: .venv/.dev
	$(BIN)/python labextension/build.py
	$(BIN)/pip install -q --no-deps --force-reinstall -e .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/.base

labextension/node_modules: labextension/package-lock.json
	npm --prefix labextension ci
	touch $@
