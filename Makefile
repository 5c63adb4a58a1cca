PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint lowest wheel-check bench-install

demo: .venv/has-core
	$(BIN)/kernfill demo

test: .venv/has-test
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The oldest versions that pyproject.toml allows. Narrow it with TESTS="tests/io".
TESTS ?= tests
lowest: .venv/has-lint
	$(BIN)/uv venv -q --clear --python $(PYTHON) .venv/lowest
	$(BIN)/uv pip install -q --python .venv/lowest --resolution lowest-direct -e ".[test]"
	.venv/lowest/bin/pytest -q $(TESTS)

# The wheel must work on its own: a fresh environment, outside the checkout.
wheel-check: .venv/has-lint
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(BIN)/python -m build --wheel --outdir "$$folder" . >/dev/null; \
	$(PYTHON) -m venv "$$folder/venv"; cd "$$folder"; \
	venv/bin/pip install -q --no-compile ./*.whl; \
	venv/bin/kernfill demo; test -s penguins.filled.csv

bench-install: .venv/has-bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
