# Each target but gpu-check makes its own virtual environment, from the versions in requirements/.
PYTHON ?= python3
# Dependencies are installed uncompiled, and the tests start many processes.
unexport PYTHONDONTWRITEBYTECODE
NATIVE_SOURCES := $(wildcard csrc/*.?pp csrc/*/*.?pp)

.PHONY: demo test test-native test-oldest gpu-check clean

demo: .venv-run/installed
	PATH="$(CURDIR)/.venv-run/bin:$$PATH" sh examples/demo.sh build/demo

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/clang-format --dry-run --Werror $(NATIVE_SOURCES)
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	OMP_NUM_THREADS=1 .venv-test/bin/python -m pytest --numprocesses 2 --dist loadfile

test-native: .venv-test/installed
	PATH="$(CURDIR)/.venv-test/bin:$$PATH" tests/native/run.sh

test-oldest: .venv-oldest/installed
	OMP_NUM_THREADS=1 .venv-oldest/bin/python -m pytest --numprocesses 2 --dist loadfile

# This installs nothing, since a machine with a GPU may have no network.
gpu-check:
	PYTHONPATH="src:$$PYTHONPATH" $(or $(wildcard .venv-test/bin/python),$(PYTHON)) \
		-m benchmarks.gpu --output build/gpu-check.md $(ARGS)

clean:
	rm -rf .venv-run .venv-test .venv-oldest .venv-benchmarks build

# For the tests, a core that does not build without warnings is an error.
.venv-test/installed: BUILD = TABMKIT_REQUIRE_NATIVE=1 CMAKE_ARGS="-DTABMKIT_WERROR=ON -DTABMKIT_EMULATE=ON"
.venv-oldest/installed: BUILD = TABMKIT_REQUIRE_NATIVE=1

.venv-%/installed: .venv-%/dependencies pyproject.toml CMakeLists.txt $(NATIVE_SOURCES)
	PATH="$(CURDIR)/.venv-$*/bin:$$PATH" $(BUILD) .venv-$*/bin/python -m pip install --quiet \
		--no-deps --no-build-isolation --config-settings=build-dir=build/core-$* --editable .
	touch $@

.PRECIOUS: .venv-%/dependencies
.venv-%/dependencies: requirements/%.txt $(wildcard requirements/*.txt)
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tabmkit needs Python 3.11 or later. Name one, as in: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile -r $<
	touch $@
