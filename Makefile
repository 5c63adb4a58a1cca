PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# As pip does, trust the certificates of the system.
export UV_NATIVE_TLS ?= true

.PHONY: demo test lint lowest wheel-check dev-install bench-install

demo: .venv/has-core
	$(BIN)/kernfill demo

test: .venv/has-test
	$(BIN)/pytest -q -n 2 --dist loadgroup --no-loadscope-reorder

lint: dev-install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The oldest versions that pyproject.toml allows. Narrow it with TESTS="tests/io".
TESTS ?= tests
lowest: | $(UV)
	$(UV) venv -q --clear --python $(BIN)/python .venv/lowest
	$(UV) pip install -q --python .venv/lowest --resolution lowest-direct -e ".[test]"
	.venv/lowest/bin/pytest -q $(TESTS)

# The wheel must work on its own: a fresh environment, outside the checkout.
wheel-check: | $(UV)
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(UV) build -q --wheel --python $(BIN)/python --out-dir "$$folder" .; \
	$(UV) venv -q --python $(BIN)/python "$$folder/venv"; \
	$(UV) pip install -q --python "$$folder/venv" "$$folder"/*.whl; \
	cd "$$folder"; venv/bin/kernfill demo; test -s penguins.filled.csv

dev-install: .venv/has-lint .venv/has-test

bench-install: .venv/has-bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(UV): | $(BIN)/python
	$(BIN)/python -m pip install -q uv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

# uv installs the extras in seconds, where pip takes minutes.
.venv/has-%: pyproject.toml | $(UV)
	$(UV) pip install -q --python $(BIN)/python -e ".[$*]"
	touch $@
