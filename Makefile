PYTHON ?= python3
BIN := .venv/bin
UV_VERSION := 0.14.0
OLDER_GLIBC := $(shell $(PYTHON) -c "import platform; name, version = platform.libc_ver(); \
	print(name == 'glibc' and tuple(map(int, version.split('.')[:2])) < (2, 39))")
LOCK := requirements/$(if $(filter True,$(OLDER_GLIBC)),older-glibc,current).txt
# The [gpu] extra, at the image's versions, is installed on machines with an NVIDIA GPU.
GPU ?= $(shell nvidia-smi --list-gpus >/dev/null 2>&1 && echo yes)
COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate setup.py \
	--extra kubeflow --extra s3 --extra gcs

.PHONY: setup demo test lint bench lock

setup: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==$(UV_VERSION)

.venv/installed: $(LOCK) setup.py | $(BIN)/uv
ifeq ($(OLDER_GLIBC),True)
	@$(BIN)/python -c "import sys; sys.version_info[:2] == (3, 11) or sys.exit( \
		'glibc before 2.39 needs Python 3.11: remove .venv, then make PYTHON=python3.11')"
endif
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps \
		--requirement $(LOCK) --editable .
ifeq ($(GPU),yes)
	grep '^nvidia-' requirements/image.txt | $(BIN)/uv pip install --quiet --python $(BIN)/python \
		--no-deps --requirement -
endif
	touch $@

demo: setup
	$(BIN)/augreg run demo

UNMARKED := not (e2e or statistical or browser or network or database or storage or slow)

# tests/conftest.py puts the slowest files first, and xdist must keep that order.
test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		$(if $(ALL),,-m "$(UNMARKED)")

# mypy cannot follow package_dir, so it checks a directory of symbolic links.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/src/augreg
	for package in schemas models components pipeline kubeflow; do \
		ln -sfn ../../../$$package build/src/augreg/$$package; done
	cd build/src && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p augreg

.venv-bench/installed: requirements/bench.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --requirement $<
	touch $@

bench: setup .venv-bench/installed
	$(BIN)/python -m benchmarks.compare --peer-python .venv-bench/bin/python $(BENCH)

lock: | $(BIN)/uv
	$(COMPILE) requirements/dev.in --python-version 3.11 --python-platform x86_64-manylinux_2_36 \
		--override requirements/older-glibc.in --output-file requirements/older-glibc.txt
	$(COMPILE) requirements/dev.in --python-version 3.11 --universal \
		--output-file requirements/current.txt
	$(COMPILE) requirements/image.in --python-version 3.13 --python-platform x86_64-manylinux_2_39 \
		--constraint requirements/current.txt --output-file requirements/image.txt
