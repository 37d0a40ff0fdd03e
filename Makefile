# Each target sets up .venv by itself. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
SETUP = $(PYTHON) tools/environment.py
PYTEST = pytest -n auto --maxprocesses 8 $$($(SETUP) pytest-options) $(ARGS)
# Or every process, of which the tests start hundreds, would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-lowest lint docs sanitize wheel bench python

help:
	@echo "make demo [IMAGE=photo.jpg]   decode HTJ2K, filter it and commit to a trace, on the GPU if there is one"
	@echo "make test [ARGS='-k fft']     lint, check types and test, on the GPU if there is one"
	@echo "make test-lowest [ARGS=...]   test with the oldest versions that pyproject.toml allows"
	@echo "make lint                     only lint and check types"
	@echo "make docs                     build the manual as a site, in build/site"
	@echo "make sanitize [ARGS='-k fft'] run the GPU tests under memcheck, then racecheck"
	@echo "make wheel                    build the wheel into dist/, and try one in a clean environment"
	@echo "make bench [ARGS=NAME]        time numbagpu beside CuPy, PyTorch and nvImageCodec"

demo: python
	@$(SETUP) install demo "$(VENV)"
	"$(BIN)/numbagpu" demo$(if $(IMAGE), "$(IMAGE)")

lint: python
	@$(SETUP) install test "$(VENV)"
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/mypy"

test: lint
	"$(BIN)/python" -m $(PYTEST)

test-lowest: python
	@$(SETUP) install lowest "$(VENV)-lowest"
	"$(VENV)-lowest/bin/python" -m $(PYTEST)

docs: python
	@$(SETUP) install docs "$(VENV)"
	"$(BIN)/sphinx-build" --quiet --fail-on-warning --fresh-env --jobs auto \
		--conf-dir docs --doctree-dir build/doctrees . build/site
	@echo "Open build/site/docs/index.html in a browser."

sanitize: python
	@$(SETUP) install test "$(VENV)"
	"$(BIN)/python" -m tests.sanitizer $(ARGS)

wheel: python
	@$(SETUP) install test "$(VENV)"
	NUMBAGPU_TEST_INSTALL=1 "$(BIN)/python" -m pytest tests/test_install.py
	"$(BIN)/python" -m hatchling build -t wheel

bench: python
	@$(SETUP) install bench "$(VENV)"
	"$(BIN)/python" -m bench $(ARGS)

python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "numbagpu needs Python 3.11 or newer, and '$(PYTHON)' is older or missing." >&2; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
