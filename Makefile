PYTHON ?= $(shell for python in python3 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(not (3, 11, 4) <= sys.version_info < (3, 13))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin

# Once `make gpu` has chosen their builds, the lock no longer decides these.
CHOSEN := ^(torch|torchvision|triton|onnxruntime|(cuda|nvidia|tensorrt)-[a-z0-9-]+)==

.PHONY: report setup gpu test test-slurm lint benchmarks gpu-benchmarks docs lock

report: setup gpu
	$(BIN)/snakemake --cores 4 reports/

setup: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	@test -n "$(PYTHON)" || { echo "pareflow needs Python 3.11.4+ or 3.12: make PYTHON=/path/to/python"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(if $(wildcard .venv/gpu-builds.json),grep -Ev '$(CHOSEN)',cat) requirements.lock > .venv/pins.txt
	$(BIN)/pip install --quiet --no-deps --requirement .venv/pins.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# Only where there is a GPU. What fails here runs on the CPU or is skipped, so it stops nothing.
gpu: setup
	@if nvidia-smi --list-gpus >/dev/null 2>&1; then $(BIN)/pareflow install-gpu --once || true; fi

# One thread each, or the two workers' thread pools spin against each other.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# Starts a one-node cluster on this machine: it needs root, and Debian's slurm-wlm and munge.
test-slurm: setup
	$(BIN)/pytest tests/slurm/test_slurm.py

docs: setup
	$(BIN)/python -m pareflow.params.reference > docs/parameters.md

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make benchmarks CALIBRATION=folder EVALUATION=folder-per-class
benchmarks: setup
	$(BIN)/python benchmarks/up_to_date.py
	$(BIN)/python benchmarks/latency_overhead.py
	$(BIN)/python benchmarks/im2col.py
	$(BIN)/python benchmarks/splitting.py
	$(BIN)/python benchmarks/loading_memory.py "$(EVALUATION)"
	$(BIN)/python benchmarks/preprocessing.py "$(EVALUATION)"
	$(BIN)/python benchmarks/busy_machine.py
	$(BIN)/python benchmarks/optimize.py "$(CALIBRATION)" "$(EVALUATION)"
	$(BIN)/python benchmarks/pruning.py "$(CALIBRATION)" "$(EVALUATION)"
	$(BIN)/python benchmarks/shrinking.py "$(CALIBRATION)" "$(EVALUATION)"
	$(BIN)/python benchmarks/quantization.py "$(CALIBRATION)" "$(EVALUATION)"
	$(BIN)/python benchmarks/paddle_algorithms.py "$(CALIBRATION)" "$(EVALUATION)"

# The same, with WORK=folder, which keeps the models and engines. A missed target stops no other.
gpu-benchmarks: setup
	status=0; for script in engines inference distillation; do \
		$(BIN)/python benchmarks/gpu_$$script.py "$(CALIBRATION)" "$(EVALUATION)" "$(WORK)" || status=1; \
	done; \
	for script in im2col gpu_training; do $(BIN)/python benchmarks/$$script.py || status=1; done; \
	exit $$status

# Needs uv. Keeps the pins that still satisfy pyproject.toml.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11.4 \
		--quiet --no-header --no-annotate --output-file requirements.lock
