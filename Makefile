# A thin front for CMake. Each target first installs what the machine lacks.
#
#   make         build the command, as build/bin/octile, its libraries and Python's extension
#   make demo    compile examples/dense.oct, run it and check the result
#   make wheel   pack the build and the Python package into dist/
#   make test    run every test; those that need a GPU are skipped without one
#   make ada     check and time the target sm_89 on this machine's GPU
#   make refit   fit the cost model to this machine's GPU, and build the compiler with it
#   make lint    run the formatters' checks and the linters
#   make format  reformat the sources

VENV ?= .venv
JOBS ?= $(shell nproc)
BUDGET ?= 500
UV = .toolchain/venv/bin/uv

export PATH := $(CURDIR)/.toolchain/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/python

CXX_SOURCES = $(shell find codegen dsl examples lowering python runtime tests tools \
                -name '*.cpp' -o -name '*.h' -o -name '*.hpp' -o -name '*.c')

.PHONY: octile demo wheel test ada refit lint format clean configure everything
.NOTPARALLEL:

octile: configure
	cmake --build build --parallel $(JOBS) --target octile_cli octile_python

# The example's schedule is Hopper's, so the run, which may be on another GPU, leaves it out.
demo: octile
	build/bin/octile compile examples/dense.oct --size N=4096,K=7168 -o build/demo/
	build/bin/octile explain examples/dense.oct --size M=4096,N=4096,K=7168
	build/bin/octile run examples/dense.oct --size M=256,N=256,K=1024 --schedule ''

wheel: octile
	test -x .toolchain/venv/bin/pip || python3 -m venv .toolchain/venv
	.toolchain/venv/bin/pip install --quiet --requirement tools/dev/wheel-requirements.txt
	PATH="$(CURDIR)/.toolchain/venv/bin:$$PATH" tools/dev/wheel.sh build dist

test: everything $(VENV)/installed
	ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error
	OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest --numprocesses $(JOBS)

ada: export OCTILE_TARGET = sm_89
ada: everything $(VENV)/installed
	build/bin/octile run examples/wgrad.oct --size N=256,K=256,T=256 --target sm_89 --device gpu
	build/tests/bin/kernel_tests --gtest_filter='*Gpu*Ada*'
	$(VENV)/bin/python tests/bench --sections shapes,experts,streaming --no-peers

# Gathers for BUDGET seconds. Each run draws other layers, and the fit takes those of all the runs.
refit: configure
	cmake --build build --parallel $(JOBS) --target octile-gather octile-fit
	build/bin/octile-gather --budget $(BUDGET) --seed $$(date +%s) --output build/timings
	build/bin/octile-fit build/timings/*.csv --fit --write lowering/schedule/cost/MatmulConstants.def
	$(MAKE) octile

# clang-tidy reads the generated and the precompiled headers.
lint: configure $(VENV)/installed
	tools/dev/setup.sh clang-format-22 clang-tidy-22
	@clang-format-22 --dry-run --Werror $(CXX_SOURCES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	cmake --build build --parallel $(JOBS) --target octile_tablegen octile_precompiled
	@$(VENV)/bin/python tools/dev/tidy.py --jobs $(JOBS) $(filter %.cpp %.c,$(CXX_SOURCES))

format: $(VENV)/installed
	tools/dev/setup.sh clang-format-22
	@clang-format-22 -i $(CXX_SOURCES)
	$(VENV)/bin/ruff format

clean:
	rm -rf build

configure:
	tools/dev/setup.sh
	test -f build/build.ninja || cmake -B build -G Ninja

everything: configure
	cmake --build build --parallel $(JOBS)

$(UV): | configure
	test -x .toolchain/venv/bin/pip || python3 -m venv .toolchain/venv
	.toolchain/venv/bin/pip install --quiet 'uv==0.14.*'

# Megatron-Core needs Python 3.12, which Debian 12 lacks. uv fetches it if the machine has none, and
# sees pyenv's only if that is asked for.
$(VENV)/installed: tests/requirements.txt tests/requirements-vllm.txt \
                   tools/dev/wheel-requirements.txt | $(UV)
	test -x $(VENV)/bin/python3.12 || \
	  PYENV_VERSION=3.12 $(UV) venv --quiet --no-project --seed --python 3.12 $(VENV)
	$(UV) pip install --quiet --python $(VENV) --requirement $<
	$(UV) pip install --quiet --python $(VENV) --no-deps --requirement tests/requirements-vllm.txt
	touch $@
