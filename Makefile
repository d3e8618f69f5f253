# Each chore installs what it needs in .venv. To choose the interpreter: make PYTHON=python3.13 test
PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest

.PHONY: help demo test test-lowest lint format docs papers benchmark clean

help:  ## List the chores
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' Makefile

demo: .venv/has-plot  ## Fit real terrain from Zarr, and draw output/terrain.png
	$(BIN)/python examples/terrain.py

test: .venv/has-test  ## Run the tests
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-lowest:  ## Test what we use of other libraries' private parts, on their lowest versions
	$(PYTHON) -m venv $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --no-compile --only-binary :all: \
		--constraint $(LOWEST)/constraints.txt --editable '.[geo]' hypothesis netCDF4 pytest
	$(LOWEST)/bin/python -m pytest tests/core/test_private.py

lint: .venv/has-lint  ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/has-lint  ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/has-plot  ## Rebuild the API reference from the docstrings
	$(BIN)/python docs/build_api.py

papers: .venv/has-plot  ## Reproduce the papers' claims, and redraw the figures in docs/
	$(BIN)/python examples/papers.py --out docs/figures

benchmark: .venv/has-benchmark  ## Run one benchmark: make benchmark NAME=methods.average
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.$(or $(NAME),methods.average)

clean:  ## Remove the environment and all output
	rm -rf .venv build dist output *.egg-info .*_cache .hypothesis

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

.PRECIOUS: $(BIN)/pip
