# Each target sets up what it needs in .venv. PYTHON chooses the interpreter.
PYTHON ?= python3
BIN := .venv/bin
PYTEST_ARGS ?=

# These run real frameworks, so they are checked only where those are installed.
FRAMEWORK_NOTEBOOKS := notebooks/paddle.ipynb notebooks/pytorch.ipynb
NOTEBOOKS := $(filter-out $(FRAMEWORK_NOTEBOOKS),$(wildcard notebooks/*.ipynb))
NBVAL := $(BIN)/pytest -q --nbval --nbval-current-env --nbval-sanitize-with notebooks/nbval.cfg

# $(call where,CONDITION,WHAT IS MISSING,COMMAND): skip aloud, or fail if everything is required.
where = @if $(1) >/dev/null 2>&1; then echo '$(3)'; $(3); \
	elif [ "$$SOT_NOTEBOOK_REQUIRE_ALL" = 1 ]; then echo "Missing: $(2)"; exit 1; \
	else echo "Skipped, for lack of $(2): $(3)"; fi

.PHONY: demo lab test lint typescript unit notebooks bundles

demo: .venv/.base
	$(BIN)/python scripts/demo.py

lab: .venv/.dev
	$(BIN)/jupyter lab notebooks/tour.ipynb

test: lint typescript notebooks unit

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python labextension/build.py --check

typescript:
	$(call where,command -v npm,Node,$(MAKE) labextension/node_modules \
	&& npm --prefix labextension run lint && npm --prefix labextension run typecheck)

notebooks: .venv/.dev
	$(NBVAL) $(NOTEBOOKS)
	$(call where,$(BIN)/pip show paddlepaddle,PaddlePaddle,$(NBVAL) notebooks/paddle.ipynb)
	$(call where,$(BIN)/pip show torch,PyTorch,$(NBVAL) notebooks/pytorch.ipynb)

unit: .venv/.dev
	$(BIN)/pytest -q -rs $(PYTEST_ARGS)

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
