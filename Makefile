PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
PYTEST := "$(BIN)/pytest" -q -n 2 --dist loadgroup

.PHONY: demo test check quick bench dev

demo: .venv/demo-installed
	"$(BIN)/ci-gen" --scope mr
	"$(BIN)/ci-gen" generate --scope mr --output-path build/child-pipeline.yml
	"$(BIN)/ci-gen" run --scope mr --cluster local

test: check quick
	$(PYTEST) -m real

check: dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The tests that need no server and no outside program.
quick: dev
	$(PYTEST) -m "not real"

bench: dev .venv/bench-installed
	for name in processes events noise fresh_runs slurm; do echo "== $$name"; "$(BIN)/python" benchmarks/$$name.py || exit; done

dev: .venv/dev-installed

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/%-installed: pyproject.toml | .venv/bin/python
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check --editable ".[$*,forges]"
	touch $@
