PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test simulate test-real test-wheel gate gate-baseline pins docs benchmark gpu-check lint install

demo: install
	$(BIN)/bench run --methods table1 --task demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -p no:benchmark -m "not simulation"

simulate: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -p no:benchmark -m simulation

test-real: install
	$(BIN)/pytest --confcutdir tests/real -m "not large" tests/real/test_weights.py

test-wheel: install
	$(BIN)/pytest --confcutdir tests/real tests/real/test_wheel.py

GATE_RUN = rm -rf runs/gate && $(BIN)/bench run --config tests/gate/bench.toml --no-timing --out runs/gate --cache-dir runs/gate/store

gate: install
	$(GATE_RUN) > /dev/null
	$(BIN)/bench check tests/gate/baseline.json runs/gate --config tests/gate/bench.toml

gate-baseline: install
	$(GATE_RUN)
	cp runs/gate/results.json tests/gate/baseline.json

pins: install
	$(BIN)/python tests/support/pins.py

docs: install
	$(BIN)/python docs/make_reference.py

benchmark: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[benchmark]"
	$(BIN)/pytest --confcutdir tests/benchmarks tests/benchmarks

# It installs nothing, as a GPU's machine may have no network, and a torch of its own.
gpu-check:
	@$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) tests/gpu/check.py $(ONLY)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable ".[dev]"
	touch $@
