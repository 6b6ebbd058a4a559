# Every target sets up what it needs in .venv. `make PYTHON=python3.12 test` picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-large lint docs benchmark test-oldest test-newest

demo: $(VENV)/installed
	$(BIN)/tribe demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist worksteal

# The real backbones of over 1 GB, 100 killed runs, and every kernel compiled for all cards.
test-large: $(VENV)/installed-test
	$(BIN)/python -m pytest -m large

lint: $(VENV)/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/check_private_imports.py tribe kernels weights benchmarks scripts tests

# The manual and the Python reference, as build/site/index.html. Any warning is an error.
docs: $(VENV)/installed-docs
	rm -rf build/manual && mkdir -p build/manual
	tar cf - *.md docs kernels/README.md weights/README.md tribe/brain/data/NOTICE.md | tar xf - -C build/manual
	$(BIN)/mkdocs build

# `make benchmark EARLIER=folder` also compares with the earlier checkout in that folder.
benchmark: $(VENV)/installed-benchmark
	$(BIN)/python benchmarks/main.py --device cuda $(if $(EARLIER),--earlier "$(EARLIER)")
	$(BIN)/python benchmarks/main.py --device cpu
	$(BIN)/python benchmarks/files.py
	$(BIN)/python benchmarks/pictures.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/summaries.py
	$(BIN)/python benchmarks/long_run.py
	$(BIN)/python benchmarks/study_scores.py
	$(BIN)/python benchmarks/fitting.py
	$(BIN)/python benchmarks/fitting.py --device cuda
	$(BIN)/python benchmarks/ops.py
	$(BIN)/python benchmarks/speech.py
	$(BIN)/python benchmarks/folders.py speed
	$(BIN)/python benchmarks/folders.py scale

# The tests on the lowest versions that pyproject.toml allows, and on the newest releases.
test-oldest: RESOLUTION = lowest-direct
test-newest: RESOLUTION = highest
test-oldest test-newest:
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/python -m pip install --quiet uv
	.venv-$@/bin/uv pip install --quiet --python .venv-$@ --resolution $(RESOLUTION) --editable '.[test]'
	.venv-$@/bin/python -m pytest -n 2

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "tribe needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[$*]'
	touch $@ $(VENV)/installed
