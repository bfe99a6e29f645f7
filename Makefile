# ONNX Runtime has no build for a newer Python than the one in .python-version, so `python3` may not do.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)

# Without cached bytecode, every process that the tests start compiles PyTorch and SciPy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test mypy pytest test-quick bench python

demo: .venv/ready
	.venv/bin/gaitprint demo

test: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/lint-imports --no-cache
# mypy uses one core, so it runs beside pytest.
	$(MAKE) --no-print-directory --jobs 2 mypy pytest

mypy: .venv-dev/ready
	.venv-dev/bin/mypy

pytest: .venv-dev/ready
	.venv-dev/bin/pytest --numprocesses 2 --dist loadfile

test-quick: .venv-dev/ready
	.venv-dev/bin/pytest --numprocesses 2 --dist loadfile -m "not slow"

bench: .venv-dev/ready
	.venv-dev/bin/python -m benchmarks.speed

python:
	$(if $(shell $(PYTHON) -c "print('found')" 2>/dev/null),,$(error gaitprint needs Python $(VERSION): \
	install it from python.org or with "uv python install $(VERSION)", or give PYTHON=/its/path))

.venv/ready: pyproject.toml .python-version | python
	$(PYTHON) -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --editable .
	touch $@

.venv-dev/ready: pyproject.toml .python-version | python
	$(PYTHON) -m venv --clear .venv-dev
	.venv-dev/bin/python -m pip install --quiet --no-compile --editable ".[dev]"
# trackers requires opencv-python, which would overwrite the headless build.
	.venv-dev/bin/python -m pip install --quiet --no-compile --no-deps "trackers>=2.6"
	touch $@
