PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: test check lint format docs rig demo test-upstream test-upgrade test-gpu bench clean

test: lint rig
	$(BIN)/pytest -n 2 --dist loadfile --durations 15

# One worker more than there are cores, since some tests wait for a server to give up.
check: lint
	$(BIN)/pytest -n $$(($$(nproc) + 1)) --dist worksteal -m 'not rig and not upstream and not gpu and not upgrade'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(READY)
	$(BIN)/python -m shelf.cli.reference > docs/commands.md

rig: $(READY)
	$(BIN)/python -m tests.rig

demo: $(READY)
	$(BIN)/python -m examples.demo

test-upstream: $(READY)
	$(BIN)/pytest -m upstream --timeout 7200 -s

test-upgrade: rig
	$(BIN)/pytest -n 2 -m upgrade

test-gpu: $(READY)
	$(BIN)/pytest -m gpu tests/hardware

# ONLY="repair verify" picks benchmarks by name.
bench: $(READY)
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis dist

$(READY): pyproject.toml
	@echo "Installing shelf and its development tools into .venv"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
