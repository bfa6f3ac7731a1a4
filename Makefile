PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
QUESTION := A baker has 24 muffins. She sells 9 and then bakes 6 more. How many muffins does she have now?

.PHONY: install demo studio test test-all check docs benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.py constraints.txt $(wildcard llm_backends/local/native/c/*)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "backtrail needs Python 3.11+: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/backtrail ask "$(QUESTION)" --method gcot --model ibm-granite/granite-4.0-350m
	$(BIN)/python examples/ask_database.py

studio: docs
	$(BIN)/langgraph dev --no-reload

# The quick tests' models are too small to use a second thread well.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not slow' -n 2 --dist worksteal

test-all: install
	$(BIN)/pytest

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/pyright

docs: install
	$(BIN)/python docs/generate.py

benchmark: install
	PATH="$$PATH:.llama/bin" $(BIN)/python benchmarks/headline.py
