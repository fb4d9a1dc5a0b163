PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench gpu-kit gpu-test gpu-bench

demo: $(VENV)/with-xtb
	$(BIN)/krrjax demo

test: $(VENV)/with-test+dscribe+xtb
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/with-test+dscribe+xtb
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/with-bench+dscribe+qm9+xtb
	$(BIN)/python -m benchmarks.speed

# Made beforehand: what a GPU host with no network lacks, which is QM9 and pytest.
gpu-kit: $(VENV)/with-qm9
	$(BIN)/pip install --quiet --upgrade --no-compile -c constraints.txt --target gpu-kit pytest
	$(BIN)/python -c "from krrjax import datasets as d; d.save_compact('gpu-kit/qm9.npz', d.qm9())"

# These two use the host's own Python, and install nothing.
gpu-test:
	PYTHONPATH=.:gpu-kit $(PYTHON) -m pytest --noconftest -m gpu -rs tests/gpu

gpu-bench:
	$(PYTHON) -m benchmarks.gpu gpu-kit/qm9.npz $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The stamp's name lists the extras to install.
comma := ,
$(VENV)/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$(subst +,$(comma),$*)]"
	touch $@
