VENV ?= .venv
PYTHON := $(VENV)/bin/python
LIBRARIES ?= .venv-libraries
# Bytecode halves the start-up of the many commands that the tests run.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-libraries test-renderers lint test-packages operator-table rule-reference ecosystem speed

$(VENV)/runtime: pyproject.toml
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/development: $(VENV)/runtime
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

## Check the examples, which have gradient bugs on purpose; needs no torch
demo: $(VENV)/runtime
	$(VENV)/bin/gradsight check --exit-zero examples

test: $(VENV)/development test-packages
	PATH="$(abspath $(VENV))/bin:$$PATH" $(PYTHON) -m pytest -q -n 2 --dist loadfile

$(LIBRARIES)/done: tests/libraries/requirements.txt
	python3 -m venv $(LIBRARIES)
	$(LIBRARIES)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

## Test against torch 2.14 with Hugging Face, Lightning and other real libraries (6 GB)
test-libraries: $(VENV)/development $(LIBRARIES)/done
	GRADSIGHT_LIBRARIES="$(abspath $(LIBRARIES))" $(PYTHON) -m pytest -q -n 2 --dist loadfile tests/libraries

## Draw what `gradsight graph` prints with real Graphviz (install it first) and real Mermaid
test-renderers: $(VENV)/development
	cd tests/renderers && npm ci --ignore-scripts --no-audit --no-fund
	$(PYTHON) -m pytest -q tests/renderers/test_renderers.py

lint: $(VENV)/development
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

## Unpack the libraries that tests read with jedi; they are never imported
test-packages: .test-packages/done
.test-packages/done: | $(VENV)/runtime
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --upgrade \
		--target .test-packages/lib/python3/site-packages lightning==2.6.6 timm==1.0.32 torchvision==0.29.1 transformers==5.27.1
	touch $@

## Regenerate the operator table from real torch, and list what it does not cover
operator-table: $(VENV)/development
	$(PYTHON) -m tools.operator_table generate
	$(PYTHON) -m tools.operator_table coverage

rule-reference: $(VENV)/development
	$(PYTHON) -m tools.rule_reference

## Check eight public packages, and show how the findings differ from benchmarks/ecosystem.tsv
ecosystem: $(VENV)/runtime
	$(PYTHON) -m benchmarks.ecosystem

## Time `gradsight check` beside a bare parse, Pyrefly and torch-preflight; CLONES=FOLDER adds research repositories
speed: $(VENV)/development
	$(PYTHON) -m benchmarks.speed $(if $(CLONES),--clones "$(CLONES)")

include vscode-client/editor.mk
