PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE # the tests start ci-gen a thousand times
PYTEST := "$(BIN)/pytest" -q --dist loadgroup

.PHONY: docs demo test exhaustive check quick bench dev

demo: .venv/demo-installed
	"$(BIN)/ci-gen" --scope mr
	"$(BIN)/ci-gen" generate --scope mr --output-path build/child-pipeline.yml
	"$(BIN)/ci-gen" run --scope mr --cluster local

# Many tests wait on a workload, hence more workers than cores.
test: check
	$(PYTEST) -n 4 -m "not exhaustive"

exhaustive: dev
	$(PYTEST) -n 3 -m exhaustive

check: dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

quick: dev
	$(PYTEST) -n 4 -m "not (real or slow or exhaustive)"

bench: dev .venv/bench-installed
	for file in benchmarks/*.py; do echo "== $$file"; "$(BIN)/python" $$file || exit; done

docs: dev
	"$(BIN)/python" scripts/write_reference.py

dev: .venv/dev-installed

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/%-installed: pyproject.toml | .venv/bin/python
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check --editable ".[$*,forges]"
	touch $@
