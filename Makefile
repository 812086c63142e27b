PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
SERVERS := .servers/bin/minio
# The first that writes conditionally in one step, and an earlier one that does not.
SEAWEEDFS := .servers/seaweedfs-4.18/bin/weed .servers/seaweedfs-4.09/bin/weed
LABEL_STUDIO := .venv-label-studio/.installed
MLFLOW := .venv-mlflow/.installed
TPU_IMAGE := .venv-tpu/.installed
GPU_IMAGE := .venv-gpu/.installed
CUDA := .venv-gpu/.cuda
# As in the images.
IMAGE_PYTHON := .servers/python-3.13/bin/python
CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge
PEERS := .venv-peers/.installed
FASHION_MNIST ?= /usr/share/datasets/fashion-mnist
# One more worker than cores, since many tests wait for a server or a timeout.
PYTEST := $(BIN)/python -m pytest -n 3 --dist loadfile --no-loadscope-reorder
DRILL := unshare --map-root-user --mount $(BIN)/python -m benchmarks.drill

.DEFAULT_GOAL := help
.PHONY: help venv servers image-venvs demo test test-slow test-exhaustive test-images test-services test-floors lint lock specs image-test install-test bench drill

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(READY): pyproject.toml $(wildcard locks/*.txt) scripts/make-venv.sh
	@PYTHON="$(PYTHON)" sh scripts/make-venv.sh
	@touch $@

venv: $(READY) ## Create .venv from the lock file; the other targets do so when they need it

$(SERVERS):
	$(CONDA) --prefix "$(CURDIR)/.servers" minio-server kubernetes-server kubernetes-client etcd

.servers/seaweedfs-%/bin/weed: | $(SERVERS)
	$(CONDA) --prefix "$(CURDIR)/.servers/seaweedfs-$*" seaweedfs=$*

$(IMAGE_PYTHON): | $(SERVERS)
	$(CONDA) --prefix "$(CURDIR)/.servers/python-3.13" python=3.13

$(TPU_IMAGE): docker/tpu.txt scripts/image-venv.sh | $(READY) $(IMAGE_PYTHON)
	sh scripts/image-venv.sh tpu $(IMAGE_PYTHON)
	@touch $@

$(GPU_IMAGE): pyproject.toml locks/python3.13.txt docker/requirements.py scripts/image-venv.sh | $(READY) $(IMAGE_PYTHON)
	sh scripts/image-venv.sh gpu $(IMAGE_PYTHON)
	@touch $@

$(CUDA): docker/gpu.txt $(GPU_IMAGE)
	sh scripts/image-venv.sh cuda
	@touch $@

$(LABEL_STUDIO): PACKAGE := label-studio==1.23.2
$(MLFLOW): PACKAGE := mlflow==3.19.0
$(LABEL_STUDIO) $(MLFLOW): | $(READY) $(IMAGE_PYTHON)
	$(BIN)/uv venv --quiet --clear --python $(IMAGE_PYTHON) $(@D)
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python $(@D) $(PACKAGE)
	@touch $@

servers: $(SERVERS) $(SEAWEEDFS) ## Install MinIO, SeaweedFS and Kubernetes's API server with micromamba; their tests skip without them

image-venvs: $(TPU_IMAGE) $(GPU_IMAGE) ## Install the TPU and GPU images' packages; their tests skip without them

demo: $(READY) ## Train and serve a model on 5,000 real digits
	@$(BIN)/everlens demo
	@echo "To get the everlens command: . $(BIN)/activate"

test: $(READY) ## Run the tests, with the core pipeline runs; SLOW=1 adds those of test-slow
	$(PYTEST) -m "$(if $(SLOW),,not slow and )not exhaustive"

test-slow: $(READY) ## Run the other tests: more pipeline runs, and many processes
	$(PYTEST) -m "slow and not exhaustive"

test-exhaustive: $(READY) ## Repeat the heaviest tests for every network, on whole real data sets, and on S3 stores
	TF_ENABLE_ONEDNN_OPTS=1 $(PYTEST) -m exhaustive

test-images: $(READY) $(TPU_IMAGE) $(CUDA) ## Train with each image's packages, load CUDA, and lower every network to XLA
	$(BIN)/python -m pytest tests/test_images.py tests/components/train/test_static_shapes.py

test-services: $(READY) $(LABEL_STUDIO) $(MLFLOW) ## Test against a real Label Studio and a real MLflow server
	$(BIN)/python -m pytest tests/pipeline/services

test-floors: $(READY) $(SERVERS) ## Test the cloud clients at the oldest versions that pyproject.toml allows
	sh scripts/test-floors.sh

lint: $(READY) ## Check style, formatting, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lock: $(READY) ## Resolve pyproject.toml into locks/, one file for each Python
	for pair in 3.10:2_28 3.11:2_28 3.12:2_39 3.13:2_39; do \
	  UV_SYSTEM_CERTS=1 $(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev \
	    --python-version $${pair%:*} --python-platform x86_64-manylinux_$${pair#*:} \
	    --no-header --no-annotate -o locks/python$${pair%:*}.txt || exit; \
	done

specs: $(READY) ## Compile the example specs in kfp_specs/
	$(BIN)/python -m scripts.example_specs

image-test: ## Build the CPU image and run the demo in it
	bash docker/image-test.sh

install-test: ## Install the wheel and the git URL with plain pip, and run the demo from each
	PYTHON="$(PYTHON)" sh scripts/install-test.sh

$(PEERS): benchmarks/speed/peers.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	@touch $@

bench: $(READY) $(PEERS) $(SERVERS) ## Time Everlens beside its peers; OPTIONS=--help lists the choices
	$(BIN)/python -m benchmarks.speed $(OPTIONS)

drill: $(READY) ## Play a year of weekly runs, a small user's quarter, and a screw's life day by day
	$(DRILL) year "$(FASHION_MNIST)"
	$(DRILL) small "$(EVERLENS_TEST_DATA)/flowers"
	$(BIN)/python -m benchmarks.screw_drill "$(EVERLENS_TEST_DATA)/screws.csv"
