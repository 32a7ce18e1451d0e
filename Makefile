PYTHON ?= python3
BIN := .venv/bin

.PHONY: venv demo test lint

venv: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[attestation,encrypted,federated,onnx,postgres,serve,transformers,dev]"
	touch $@

demo: venv
	$(BIN)/python examples/demo.py

test: venv
	$(BIN)/pytest --numprocesses 2

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
