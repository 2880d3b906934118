# Each target sets up what it needs, from the pinned versions in requirements/. ARGS goes to its command:
#   make demo ARGS="--port 9000"        make test ARGS="-k handshake"

UV ?= uv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := Scripts
else
PYTHON ?= python3
BIN := bin
endif

RUN := .venv/$(BIN)
MUTMUT := ../../.venv-mutate/$(BIN)/mutmut
PEER := tests/peer/node_modules/.package-lock.json
AXE := tests/axe/node_modules/.package-lock.json
HAVE_NPM := $(shell command -v npm)
# More workers than cores: much of a test is waiting on a simulated plant.
# In the order of the folders, so that no long test of a small file is left to run alone at the end.
PYTEST := $(RUN)/python -m pytest -n 5 --dist loadfile --no-loadscope-reorder
export OPENBLAS_NUM_THREADS ?= 1
# The tests start plantgate a hundred times, and each would compile it afresh.
unexport PYTHONDONTWRITEBYTECODE
# These alone must cover every branch of plantgate.core. Measuring slows a test by a third, so the rest run without.
COVERING := tests/core tests/service/test_site_file.py tests/runtime/test_control.py

.PHONY: help demo test test-long test-sb3 test-3.14 lint docs mutate soak bench bench-control lock clean

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## /make \1|/p' Makefile | awk -F'|' '{printf "%-15s %s\n", $$1, $$2}'

demo: .venv/.runtime ## A simulated pump, the gateway and its console
	@$(RUN)/plantgate demo $(ARGS)

test: .venv/.dev $(if $(HAVE_NPM),$(PEER) $(AXE)) ## Every test but the longest, and those that need torch
ifdef ARGS
	$(PYTEST) $(ARGS)
else
	$(PYTEST) $(COVERING) --cov -n 3 --dist worksteal
	$(PYTEST) $(addprefix --ignore=,$(COVERING)) -m "not long"
endif

test-long: .venv/.dev $(if $(HAVE_NPM),$(PEER) $(AXE)) ## The longest tests: most of the console's, the tutorial, training, the stack
	$(PYTEST) -m long -n 3 $(ARGS)

test-sb3: .venv-sb3/.sb3 ## The Stable-Baselines3 export, in an environment of its own
	.venv-sb3/$(BIN)/python -m pytest tests/sb3 $(ARGS)

test-3.14: .venv-3.14/.dev ## The core and one end-to-end test on Python 3.14: PYTHON=python3.14
	.venv-3.14/$(BIN)/python -c "import sys; sys.version_info[:2] == (3, 14) or sys.exit('Remove .venv-3.14, and give PYTHON=python3.14')"
	.venv-3.14/$(BIN)/python -m pytest tests/core tests/test_promises.py tests/e2e/test_run.py $(ARGS)

lint: .venv/.dev ## Style, types (for Windows too) and import layers
	$(RUN)/ruff check
	$(RUN)/ruff format --check
	$(RUN)/mypy
	$(RUN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(RUN)/lint-imports

docs: .venv/.runtime ## Write the site file's schema and the generated parts of the manual again
	$(RUN)/python docs/generate.py

# mutmut names a module by its path below src/, so it works on a copy that is laid out that way.
mutate: .venv-mutate/.mutate ## Break the guard, the limits and authority, and list what no test notices
	rm -rf build/mutate && mkdir -p build/mutate/src build/mutate/tests
	cp -R gateway/plantgate build/mutate/src
	cp -R tests/conftest.py tests/test_promises.py tests/core tests/support build/mutate/tests
	cp pyproject.toml build/mutate
	cd build/mutate && $(MUTMUT) run $(ARGS) && $(MUTMUT) results | sed '/not checked/d'

soak: .venv/.dev ## 100,000 simulated faults, then 500 real ones. ARGS goes to the second
	$(RUN)/python benchmarks/simulated_faults.py
	$(RUN)/python benchmarks/soak.py $(ARGS)

bench: .venv/.dev $(PEER) ## Every command and route, then CPU and memory up to 1,000 loops. Needs Node.js
ifndef ARGS
	$(RUN)/python -m benchmarks.usage
endif
	$(RUN)/python benchmarks/bench.py $(ARGS)

bench-control: .venv/.dev ## Learned policies against a PI and an MPC, on five public plants
	$(RUN)/python -m benchmarks.control $(ARGS)

COMPILE = $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
SAME = --constraints requirements/dev.txt

# torch's CUDA libraries stay out of sb3.txt: the CPU build needs none, and a CUDA build names its own.
lock: ## Pin the dependencies again. Needs uv; ARGS=--upgrade takes newer versions
	$(COMPILE) pyproject.toml --extra onnx --extra gym --extra fmu requirements/dev.in -o requirements/dev.txt $(ARGS)
	$(COMPILE) $(SAME) requirements/build.in -o requirements/build.txt
	$(COMPILE) $(SAME) pyproject.toml -o requirements/runtime.txt
	$(COMPILE) $(SAME) pyproject.toml --extra onnx -o requirements/image.txt
	$(COMPILE) $(SAME) pyproject.toml requirements/mutate.in -o requirements/mutate.txt $(ARGS)
	$(COMPILE) $(SAME) pyproject.toml --extra sb3 requirements/sb3.in -o requirements/sb3.txt $(ARGS)
	grep -Ev '^(nvidia-|cuda-|triton==)' requirements/sb3.txt > requirements/sb3.new
	mv requirements/sb3.new requirements/sb3.txt

clean: ## Remove environments and caches. Sites and their state stay
	rm -rf .venv .venv-* tests/*/node_modules build dist .coverage .coverage.*
	rm -rf .hypothesis .schemathesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -prune -exec rm -rf {} +

# A stamp in an environment says that a lock is installed there.
define install
@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Needs Python 3.11 or newer: make PYTHON=python3.11')"
@echo "Installing pinned packages into $(@D). This takes a minute or two, once."
@test -x $(@D)/$(BIN)/pip || $(PYTHON) -m venv $(@D)
@$(@D)/$(BIN)/python -m pip install --quiet --disable-pip-version-check $(addprefix -r ,$(filter %.txt,$^))
@$(@D)/$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
@touch $@
endef

.venv/.runtime: requirements/runtime.txt requirements/build.txt pyproject.toml
	$(install)

.venv/.dev: requirements/dev.txt pyproject.toml
	$(install)
	@touch .venv/.runtime

.venv-3.14/.dev: requirements/dev.txt pyproject.toml
	$(install)

.venv-mutate/.mutate: requirements/mutate.txt pyproject.toml
	$(install)

.venv-sb3/.sb3: requirements/sb3.txt pyproject.toml
	$(install)

tests/%/node_modules/.package-lock.json: tests/%/package-lock.json
	npm ci --prefix tests/$* --no-audit --no-fund
