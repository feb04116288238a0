PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt $$($(BIN)/python tools/torch_index.py)
NEWEST_PYTHON ?= 3.15
OLDEST_PYTHON ?= 3.11
SIMULATORS := brax maniskill mjlab
INPUTS := pyproject.toml constraints.txt hatch_build.py rlexp/nn/rows/build.py rlexp/nn/rows/machine.c

.PHONY: run test test-native test-slow test-thorough test-browser test-cluster test-gpu test-newest test-oldest lint docs results bench bench-gpu chaos constraints

run: .venv/.installed
	$(BIN)/python -m rlexp +experiment=pendulum

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q -n 2

# The row machine's tests on each instruction set, with warnings as errors and the sanitisers. Needs gcc.
test-native: .venv/.installed-dev
	$(BIN)/python tools/check_row_machine.py

test-slow: .venv/.installed-dev .venv/brax/.installed
	$(BIN)/python -m pytest -q -n 2 --maxschedchunk 1 -rsfE -m "slow and not thorough"

# Needs what test-cluster does, and for ManiSkill a Vulkan driver: see docs/development.md.
test-thorough: .venv/.installed-dev .venv/robotics $(SIMULATORS:%=.venv/%/.installed)
	$(BIN)/python -m pytest -q -n 2 -m thorough

# Needs chromium and ffmpeg on PATH.
test-browser: .venv/.installed-dev
	$(BIN)/python -m pytest -q -m browser

# Needs root on Debian or Ubuntu. The first start of the sandbox installs SLURM, which must not happen twice at once.
test-cluster: .venv/.installed-dev
	RLEXP_SLURM_NAME=first tests/cluster/slurm-sandbox up && RLEXP_SLURM_NAME=first tests/cluster/slurm-sandbox down
	$(BIN)/python -m pytest -q -n 4 --maxschedchunk 1 -m "cluster and not thorough"

test-gpu: .venv/.installed-dev
	RLEXP_REAL_GPU=1 $(BIN)/python -m pytest -q -n 2 -m "not thorough" tests/devices tests/algorithms/test_learners.py

# The two ends of pyproject.toml's ranges, each in an environment of its own. They need uv on PATH.
test-newest: VERSION := $(NEWEST_PYTHON)
test-oldest: VERSION := $(OLDEST_PYTHON)
test-oldest: RESOLUTION := --resolution lowest-direct
test-newest test-oldest:
	uv venv --clear --quiet --python $(VERSION) outputs/$@
	uv pip install --quiet --python outputs/$@ $(RESOLUTION) --editable '.[dev]'
	outputs/$@/bin/python -m pytest -q -n 2

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python tools/config_reference.py > docs/config.md

results: .venv/.installed-dev .venv/robotics
	$(BIN)/python benchmarks/results.py
	$(BIN)/python benchmarks/distribution.py
	$(BIN)/python benchmarks/defaults.py
	$(BIN)/python benchmarks/beyond_reward.py
	$(BIN)/python benchmarks/few_frames.py
	$(BIN)/python benchmarks/searches.py
	PYTHONPATH=benchmarks $(BIN)/python benchmarks/holding.py
	PYTHONPATH=benchmarks $(BIN)/python -c 'import kept_runs; kept_runs.stamp()'

# Installs the peers into outputs/peers, which takes about 6 GB. Keep the machine quiet while it runs.
bench: .venv/.installed-dev
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/studies.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/mishaps.py

bench-gpu: .venv/.installed-dev
	$(BIN)/python benchmarks/gpu.py

chaos: .venv/.installed-dev
	PYTHONPATH=benchmarks $(BIN)/python -m chaos $(ONLY)

constraints: .venv/.installed-dev
	sed -i.old '2,$$d' constraints.txt && rm constraints.txt.old
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' >> constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rlexp needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: $(INPUTS) | $(BIN)/python
	@echo "Installing rlexp into .venv. The first time takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: $(INPUTS) | $(BIN)/python
	@echo "Installing rlexp and its test tools into .venv. The first time takes a few minutes."
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.installed

# Gymnasium-Robotics needs an older MuJoCo than everything else is tested with.
.venv/robotics: | .venv/.installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $@ mujoco==3.9.0

# A simulator's pins clash with the others'. It gets a Python of its own, which takes from .venv whatever fits.
$(SIMULATORS:%=.venv/%/.installed): .venv/%/.installed: | .venv/.installed-dev
	$(BIN)/python tools/simulator_python.py $* .venv/$*
	@touch $@
