# Needs only Python 3.11 or newer, and make. Everything is installed under .venv and .services.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One more than there are cores, since tests also wait for timers, processes and the disk.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(os.cpu_count() + 1)')
CLIENTS := tests/serve/clients
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
unexport PYTHONDONTWRITEBYTECODE
# As pip does, so that it works behind a proxy with its own certificates.
export UV_SYSTEM_CERTS := true
# First, since a PostgreSQL that the system has may lack pgvector.
export PATH := $(CURDIR)/.services/bin:$(PATH)

.PHONY: demo test test-newest test-lowest lint docs coverage test-services bench bench-serving

demo: $(VENV)/local.installed  ## Ask the docs a question with the local model, and replay that run
	$(BIN)/flowcore ask docs "Which command shows a run as an HTML file?"
	$(BIN)/flowcore replay

test: $(VENV)/dev.installed  ## The tests that need no model, server or key
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal $(ARGS)

test-newest: .venv-python/installed  ## The same tests, on the newest Python that flowcore supports
	$(MAKE) test PYTHON=.venv-python/bin/python VENV=.venv-newest

test-lowest: | $(BIN)/uv  ## A built wheel, with the lowest version of each dependency, on the examples of the first guides
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-lowest/bin/python --resolution lowest-direct \
		--requirement pyproject.toml --extra testing --extra serve .
	.venv-lowest/bin/pytest -q --noconftest tests/test_docs.py -k "examples and (README or tutorial or types or yaml or searching)"

docs: $(VENV)/dev.installed  ## The manual and the API reference, in site/. Any warning fails
	$(BIN)/mkdocs build

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

coverage: $(VENV)/dev.installed .services/installed  ## Branch coverage of the machine, the runtime and the journal
	$(BIN)/pytest -q -n auto --cov --cov-report= --cov-fail-under=0
	$(BIN)/pytest -q -m services --cov --cov-append --cov-report=term-missing:skip-covered tests/journal tests/runtime

# Each local model gets one thread, since several run side by side.
test-services: $(VENV)/dev.installed .services/installed $(CLIENTS)/node_modules/installed  ## The tests that need a model, a server, Chromium or Node
	RAYON_NUM_THREADS=1 $(BIN)/pytest -q -m services -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

bench: $(VENV)/dev.installed .venv-peers/installed  ## flowcore beside its peers, in one run
	$(BIN)/python benchmarks/speed.py --peers .venv-peers/bin/python $(ARGS)

bench-serving: $(VENV)/dev.installed .venv-peers/installed  ## flowcore serve beside langgraph dev
	$(BIN)/python -m benchmarks.serving --langgraph .venv-peers/bin/langgraph $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/%.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[$*]'
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt | $(BIN)/uv
	$(BIN)/python -m venv --without-pip .venv-peers
	$(BIN)/uv pip install --quiet --python .venv-peers/bin/python --requirement $<
	touch $@

$(CLIENTS)/node_modules/installed: $(CLIENTS)/package.json
	@command -v npm >/dev/null || { echo "The server is tested with clients from npm: install Node 20 or newer."; exit 2; }
	npm install --prefix $(CLIENTS) --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error
	touch $@

.services/installed: PACKAGES = 'llama.cpp=*=cpu*' postgresql pgvector temporalio-cli
.venv-python/installed: PACKAGES = python=3.14
.services/installed .venv-python/installed:
	@command -v micromamba >/dev/null || { echo "These come from conda-forge: install micromamba."; exit 2; }
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge $(PACKAGES)
	touch $@
