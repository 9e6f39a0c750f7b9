# Every target sets up what it needs in .venv. Pass options with ARGS: make test ARGS="-k events"
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# Each file on one core, so that its fixtures are made once. ARGS="-n 0" runs them all in one process.
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: lab test slow suites platforms emulated versions gpu bench lint fuzz package notebooks site

# Works on copies, which git ignores and which are never overwritten. An editable install leaves
# out our JupyterLab extension, so Jupyter is told where it is.
lab: $(VENV)/.has-lab
	$(BIN)/python -m diffsl_lab.cli lessons lessons
	JUPYTER_PATH="$(CURDIR)/kernel_magics" $(BIN)/python -m jupyterlab lessons --allow-root \
		--LabApp.default_url=/lab/tree/01-a-first-model.ipynb $(ARGS)

test: $(VENV)/.has-dev $(VENV)/.has-bench
	$(PYTEST) $(ARGS)

slow: $(VENV)/.has-dev $(VENV)/.has-bench $(VENV)/.has-jax $(VENV)/.has-torch
	$(PYTEST) -m slow $(ARGS)

# Published suites, as folders or zip archives: make suites ARGS="sbml-suite.zip"
suites: $(VENV)/.has-dev
	$(BIN)/python -m tools.suites $(ARGS)

# These three need programs that pip cannot install: see docs/platforms.md.
platforms: $(VENV)/pyvenv.cfg
	$(BIN)/python tools/platforms.py colab windows -- $(ARGS)

emulated: $(VENV)/.has-dev
	$(BIN)/python tools/platforms.py aarch64 old-x86 -- $(ARGS)

versions: $(VENV)/pyvenv.cfg
	$(BIN)/python tools/platforms.py oldest newest -- $(ARGS)

# Needs an NVIDIA GPU: see docs/gpu.md.
gpu: $(VENV)/.has-dev $(VENV)/.has-gpu
	DIFFSL_LAB_REAL_GPU=1 $(BIN)/python -m pytest tests/gpu -m "" -k on_a_device
	$(BIN)/python -m benchmarks.gpu $(ARGS)

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.has-dev
	cd tests && ../$(BIN)/python -m fuzzing texts 1000 100000
	cd tests && ../$(BIN)/python -m fuzzing tables 1000 20000
	cd tests && ../$(BIN)/python -m fuzzing networks 1000 3000
	DIFFSL_LAB_SEEDS=1000:1500 $(BIN)/python -m pytest -q tests/test_random_models.py tests/test_random_events.py tests/codegen/test_machine_code.py

notebooks: $(VENV)/.has-dev $(VENV)/.has-bench
	$(BIN)/python tools/refresh_notebooks.py $(ARGS)

# The course as HTML in site/, with live workbenches.
site: $(VENV)/.has-dev $(VENV)/.has-bench
	$(BIN)/python -m tools.build_site site $(ARGS)

package: $(VENV)/pyvenv.cfg
	$(BIN)/python tests/check_package.py

lint: $(VENV)/.has-dev
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# One marker file per extra, so that pip runs again only when the dependencies change. A release
# without a wheel is passed over: heyoka's, for one, cannot be built without its C++ libraries.
$(VENV)/.has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --prefer-binary \
		--editable ".[$*]" $(PINS)
	@touch $@

# The release that we test with: each new one is a download of gigabytes.
$(VENV)/.has-torch: PINS := torch==2.13.0

.NOTPARALLEL:
