PYTHON ?= python3
VENV ?= .venv
SEEDS ?= 10000
# Live tests mostly wait, so two cores keep four workers going.
WORKERS ?= 4
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Without bytecode, each of the hundreds of processes that the tests start compiles the source anew.
test quick: export PYTHONDONTWRITEBYTECODE :=

.PHONY: demo test quick soak live-soak lint

demo: $(VENV)/.has-moorage
	@$(BIN)/moorage demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n $(WORKERS) --dist loadgroup --no-loadscope-reorder

quick: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n 2 -m "not live and not slow"

soak: $(VENV)/.has-test
	$(BIN)/python -m tests.faults --seeds $(SEEDS)

live-soak: $(VENV)/.has-test
	$(BIN)/python -m tests.soak

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(VENV)/.has-moorage: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	@# pip leaves this out of an editable install, and Python may be told never to make up for it.
	@$(BIN)/python -m compileall -q src
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-moorage
	$(INSTALL) -e ".[$*]"
	@touch $@
