PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: sweep test thorough manual lint docs bench h100 accelerator mechanisms newest floors

sweep: $(VENV)/.installed
	$(BIN)/python -m repuniv_jax.sweep

test: $(VENV)/.installed-dev
	$(BIN)/python -m $(PYTEST)

thorough: $(VENV)/.installed-dev
	$(BIN)/python -m $(PYTEST) -m 'thorough and not slow'

manual: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m manual

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual as a site, in dist/manual. A broken link fails it.
docs: $(VENV)/.installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs dist/manual

docs/tutorial.ipynb: docs/tutorial.md | $(VENV)/.installed-dev
	$(BIN)/jupytext --to notebook --update $<

bench: $(VENV)/.installed
	$(BIN)/python -m bench.training

# What `bench.compile` needs: JAX's CUDA compiler, in a folder that nothing else looks in.
h100: $(VENV)/.installed
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	test -d $(VENV)/h100/jax_cuda12_pjrt-$$version.dist-info || \
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/h100 \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version \
		nvidia-cuda-nvcc-cu12 nvidia-cuda-nvrtc-cu12

SMALL_STUDY := subleq-study arms=baseline,subneg,gelu n_layers=1
JOINED := subleq-study arms=baseline,layernorm,two-heads,reverse n_layers=1
FUSED := paper seeds=50 precision=mixed kernel=native analysis=false
SPLIT := paper seeds=50 precision=bfloat16x6 autotune=false analysis=false

accelerator: h100 $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m slow tests/groups/test_gpu_kernel.py
	$(BIN)/python -m bench.compile seeds=50 max_kernels=16 max_gb=2.9
	$(BIN)/python -m bench.compile paper seeds=50 analysis=false max_kernels=18 max_gb=2.3
	$(BIN)/python -m bench.compile $(FUSED) max_kernels=11 max_gb=0.5
	$(BIN)/python -m bench.compile $(FUSED) devices=2 max_kernels=11 max_gb=0.35
	$(BIN)/python -m bench.compile $(SPLIT) max_kernels=18 max_gb=2.3
	$(BIN)/python -m bench.cards
	$(BIN)/python -m bench.compile seeds=50 devices=2 analysis=false max_kernels=16 max_gb=1.6
	$(BIN)/python -m bench.compile $(JOINED) devices=2 analysis=false max_kernels=150 max_gb=2.3
	$(BIN)/python -m bench.compile $(SMALL_STUDY) max_kernels=130 max_gb=2.0
	$(BIN)/python -m bench.compile $(SMALL_STUDY) devices=2 analysis=false max_kernels=130 max_gb=1.8
	$(BIN)/python -m bench.accelerator small=true

mechanisms: $(VENV)/.installed
	$(BIN)/python -m bench.mechanisms

newest:
	.ci/newest

floors: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(VENV)/floors
	$(BIN)/uv pip install --quiet --python $(VENV)/floors --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(VENV)/floors --editable '.[dev]'
	$(VENV)/floors/bin/python -m $(PYTEST)
	@# The oldest Flax must also work with the newest JAX.
	$(BIN)/uv pip install --quiet --python $(VENV)/floors --upgrade-package jax --upgrade-package jaxlib jax
	$(VENV)/floors/bin/python -m $(PYTEST) tests/groups/test_architectures.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	touch $@ $(VENV)/.installed

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
