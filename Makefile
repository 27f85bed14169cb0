# `make demo` and `make test` need Python 3.11 or newer with venv, and a C and C++ compiler.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
INSTALLED := .venv/.installed

# A sourced system ROS must not mix with the ROS wheels in .venv.
unexport PYTHONPATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH RMW_IMPLEMENTATION _ROS_WHEELS_BOOTSTRAP_COMPLETE

.PHONY: demo test lint install reference gpu sanitize

demo: $(INSTALLED)
	$(BIN)/wam trial demo --out out/demo

# The live nodes have to keep up with a camera, so their tests get the machine to themselves.
test: $(INSTALLED)
	OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --ignore test/ros
	$(BIN)/pytest test/ros

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

gpu: $(INSTALLED)
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no CUDA device'"
	$(BIN)/pytest test/cuda
	$(BIN)/wam bench --device cuda --sizes 640x480 832x832 --seconds 1

sanitize: $(INSTALLED)
	scripts/test-asan

install: $(INSTALLED)

reference: $(INSTALLED)
	$(BIN)/python -m wam_ros.ros.reference > docs/ros-reference.md

$(INSTALLED): pyproject.toml setup.py CMakeLists.txt $(wildcard requirements*.txt msg/* srv/* kernels/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	touch .venv/COLCON_IGNORE
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev]"
	$(BIN)/python -m compileall -q wam_ros
	touch $@
