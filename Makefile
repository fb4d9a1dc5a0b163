PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench gpu-check gpu-test gpu-bench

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

# Compiles for an H100 without one. JAX's CUDA plugin needs Python 3.12 or later, and 4.3 GB.
gpu-check: .venv-gpu/with-xtb
	JAX_PLATFORMS=cpu .venv-gpu/bin/python -m benchmarks.gpu.check

.venv-gpu/with-xtb:
	"$$(.ci/newer-python)" -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet "jax[cuda13]==0.11.2" chex optax scikit-learn tblite
	touch $@

# Made beforehand, for a GPU host with no network.
qm9.npz: | $(VENV)/with-qm9
	$(BIN)/python -c "from krrjax import datasets as d; d.save_compact('$@', d.qm9())"

# These two use the host's own Python, and install nothing.
gpu-test:
	$(PYTHON) -m pytest -m gpu -rs tests/gpu

gpu-bench:
	$(PYTHON) -m benchmarks.gpu qm9.npz $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The stamp's name lists the extras to install.
comma := ,
$(VENV)/with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$(subst +,$(comma),$*)]"
	touch $@
