# Each target makes its own virtual environment, from the versions pinned in requirements/.
PYTHON ?= python3

.PHONY: demo test clean

demo: .venv-run/installed
	PATH="$(CURDIR)/.venv-run/bin:$$PATH" sh examples/demo.sh build/demo

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	OMP_NUM_THREADS=1 .venv-test/bin/python -m pytest --numprocesses 2 --dist loadfile

clean:
	rm -rf .venv-run .venv-test .venv-benchmarks build

.venv-%/installed: requirements/%.txt $(wildcard requirements/*.txt) pyproject.toml
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tabmkit needs Python 3.11 or later. Name one, as in: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile -r $<
	.venv-$*/bin/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
