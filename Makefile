# Plain `make` only builds. Every other goal first installs what it needs and is missing.

BUILD ?= build
ON_MAC = $(filter Darwin,$(shell uname))
JOBS ?= $(shell $(if $(ON_MAC),sysctl -n hw.ncpu,nproc))
WERROR ?= OFF
# Python environments and models are big, so they are kept outside the checkout.
export TOMBAC_DEV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tombac-dev
export TOMBAC_MODELS ?= $(TOMBAC_DEV)/models
export TOMBAC_BUILD = $(abspath $(BUILD))
export TOMBAC_TEST_DEVICES ?= cpu,$(if $(ON_MAC),metal,opencl)
SHELL = bash
.SHELLFLAGS = -o pipefail -c
MAKEFLAGS += --no-print-directory
# Else the wheel is built with the compiler that built Python.
export CC

# Where nothing can be installed, copy a checkout to the same path after `make tests site`. With
# PREBUILT=1, test-gpu and test-frameworks then run it as it is, with the python3 on PATH.
ifdef PREBUILT
export LD_LIBRARY_PATH := $(TOMBAC_BUILD)/tests$(LD_LIBRARY_PATH:%=:%)
PYTHON ?= python3
TORCH_PYTHON ?= $(PYTHON)
else
PYTHON ?= $(TOMBAC_DEV)/venv/bin/python
TORCH_PYTHON ?= $(TOMBAC_DEV)/torch/bin/python
endif

CONFIGURE = cmake -S . -DTOMBAC_WERROR=$(WERROR) --log-level=WARNING
CONFIGURE_TESTS = $(CONFIGURE) -B $(BUILD) -DTOMBAC_TESTS=ON -DTOMBAC_PYTHON=ON \
	-DTOMBAC_TVM=ON -DPython_EXECUTABLE=$(PYTHON)
# These give their own -O1: instrumented, the vector kernels take three times as long at -O2.
# Warnings are left to the ordinary build, since GCC raises false ones in instrumented code.
CONFIGURE_SANITIZED = $(CONFIGURE) -DTOMBAC_TESTS=ON -DCMAKE_BUILD_TYPE=None -DTOMBAC_WERROR=OFF
CTEST = ctest -j $(JOBS) --output-on-failure --no-tests=error --test-dir
PYTEST = -m pytest -q -n $(JOBS) --dist loadfile $(PYTEST_ARGS)
# The C programs look for NVRTC where the Python package does.
WITH_NVRTC = TOMBAC_NVRTC_PATH="$$(PYTHONPATH=python $(PYTHON) -c \
	'import os, tombac; print(os.environ.get("TOMBAC_NVRTC_PATH", ""))')"
SOURCES = git ls-files --cached --others --exclude-standard

.NOTPARALLEL:
.PHONY: all setup demo demo-chat test-language tests site test test-c test-python test-sanitized test-threads test-nvrtc \
	test-opencl test-plain-opencl test-oclgrind test-frameworks test-gpu lint format test-simd fuzz \
	test-large test-install compare-plans macos bench-cpu bench-cpu-ops bench-executorch bench-gpu \
	bench-sizes bench-sizes-gpu metal-standin test-metal test-metal-sample clean

all:
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) -j $(JOBS)

setup: setup-build

setup-%:
	@scripts/setup.sh $*

demo: setup-demo all
	$(PYTHON) examples/demo/classify.py $(BUILD)/tombac $(TOMBAC_MODELS)

demo-chat: setup-test setup-frameworks setup-converter all
	$(TORCH_PYTHON) examples/demo/smollm.py $(TOMBAC_MODELS)/smollm2-135m-Q8_0.gguf
	$(BUILD)/tombac chat $(TOMBAC_MODELS)/smollm2-135m-Q8_0.gguf

# For example: make demo-detect PHOTO=street.jpg
.PHONY: demo-detect
demo-detect: setup-demo all
	$(PYTHON) examples/demo/detect.py $(BUILD)/tombac $(TOMBAC_MODELS) $(BUILD)/detected.png \
		$(if $(PHOTO),"$(PHOTO)")

# The test programs, and the Python extension beside its sources.
tests: setup-test
	$(CONFIGURE_TESTS)
	cmake --build $(BUILD) -j $(JOBS)
	@$(if $(ON_MAC),,cp -u "$$($(CC) -print-file-name=libcmocka.so.0)" $(BUILD)/tests)

# The package as pip installs it, for the tests of its command and its entry point.
site: setup-test
	SKBUILD_BUILD_DIR=$(BUILD)/wheel CMAKE_ARGS=-DTOMBAC_WERROR=$(WERROR) \
		CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
		$(PYTHON) -m pip install -q --upgrade --no-deps --no-build-isolation --target $(BUILD)/site .

test: test-c test-python

test-c: tests
	$(WITH_NVRTC) $(CTEST) $(BUILD)

test-python: tests site
	$(PYTHON) $(PYTEST) tests/python

# The whole conformance suite, and a few random graphs. On PoCL, run it through tests/pocl.sh.
test-opencl: export TOMBAC_TEST_DEVICES = opencl
test-opencl: export TOMBAC_TEST_FULL = 1
test-opencl: export TOMBAC_TEST_GRAPHS ?= 8
test-opencl: tests
	$(CTEST) $(BUILD) -L 'conformance|kernels' -R '_full$$'

# A sample, for CI to run without that script.
test-plain-opencl: tests
	TOMBAC_TEST_DEVICES=opencl $(BUILD)/tests/c/test_known_cases

# On the CPU alone: OpenCL's run-time compiler leaks, and its kernels are not instrumented.
test-sanitized: tests
	$(CONFIGURE_SANITIZED) -B $(BUILD)-sanitized \
		-DCMAKE_C_FLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
	cmake --build $(BUILD)-sanitized -j $(JOBS)
	$(WITH_NVRTC) TOMBAC_TEST_DEVICES=cpu $(CTEST) $(BUILD)-sanitized

test-threads: tests
	$(CONFIGURE_SANITIZED) -B $(BUILD)-threads -DCMAKE_C_FLAGS="-O1 -g1 -fsanitize=thread"
	cmake --build $(BUILD)-threads -j $(JOBS) \
		--target test_threads test_device_memory test_device_cache
	$(WITH_NVRTC) TOMBAC_TEST_DEVICES=cpu $(CTEST) $(BUILD)-threads \
		-R '^test_(threads|device_memory|device_cache)$$'

# Compiles the kernels of the conformance suite, with no GPU.
test-nvrtc: tests
	$(WITH_NVRTC) TOMBAC_TEST_DEVICES=cuda:sm_80,cuda:sm_90a $(CTEST) $(BUILD) -L conformance

# A sample of the OpenCL kernels in a simulator, whose log names each stray access and race. It
# cannot read optimised code, and it crashes when two threads build programs, hence the one core.
ON_ONE_CORE = taskset -c "$$(taskset -cp $$$$ | grep -o '[0-9]*$$')"
test-oclgrind: export OCL_ICD_VENDORS = /usr/lib/oclgrind/liboclgrind-rt-icd.so
test-oclgrind: export OCLGRIND_BUILD_OPTIONS = -cl-opt-disable
test-oclgrind: export OCLGRIND_DATA_RACES = 1
test-oclgrind: export OCLGRIND_LOG = $(BUILD)/oclgrind.log
test-oclgrind: tests
	for name in flat "transpose 1" "reduction 2" "product 2" "window 2" "spread 0" modest; do \
		TOMBAC_CACHE_DIR= TOMBAC_TEST_DEVICES=opencl TOMBAC_TEST_ONLY="$$name" \
			$(ON_ONE_CORE) $(BUILD)/tests/c/test_gpu_kernels && ! grep . $(OCLGRIND_LOG) || exit 1; \
	done

# Metal: the real GPU on a Mac, and on Linux for x86-64 the stand-in of tests/metal.
metal-standin: setup-metal tests
	$(if $(ON_MAC),,cmake --build $(BUILD) -j $(JOBS) --target metal_standin)

ON_METAL = TOMBAC_TEST_DEVICES=metal tests/metal/simulate.sh
METAL_DRIVER = device_(metal|launches|memory|check)
METAL_MODELS = tests/metal tests/python/test_{metal,pte,classifiers}.py

test-metal: export TOMBAC_TEST_FULL = 1
test-metal: export TOMBAC_TEST_GRAPHS ?= 8
test-metal: metal-standin
	$(ON_METAL) $(CTEST) $(BUILD) -R '^test_($(METAL_DRIVER)|device_cache|models|state|threads|waits)$$'
	$(ON_METAL) $(CTEST) $(BUILD) -L 'conformance|kernels' -R '_full$$'
	$(ON_METAL) $(PYTHON) $(PYTEST) -k 'metal and not resnet50' $(METAL_MODELS) \
		tests/python/test_onnx_microsoft.py

# What CI has time for.
test-metal-sample: metal-standin
	$(ON_METAL) $(CTEST) $(BUILD) -R '^test_($(METAL_DRIVER)|known_cases|products|reductions|state)$$'
	$(ON_METAL) $(PYTHON) $(PYTEST) $(METAL_MODELS) \
		-k 'metal and not (resnet50 or mobilenet or test_pte) or metal and cnn_fp16'

# A short seeded pass of each fuzzer. For a real hunt, set FUZZ=-max_total_time=900.
FUZZ ?= -seed=1 -runs=3000
fuzz: setup-fuzz tests
	cmake -S tests/fuzz -B $(BUILD)-fuzz -DCMAKE_C_COMPILER=clang -DTOMBAC_BUILD=$(TOMBAC_BUILD) \
		--log-level=WARNING
	cmake --build $(BUILD)-fuzz -j $(JOBS)
	PYTHONPATH=python:tests/python $(PYTHON) tests/fuzz/seeds.py $(BUILD)-fuzz/seeds
	cd $(BUILD)-fuzz && for name in npy onnx saved executorch gguf; do \
		ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=256 \
		./fuzz_$$name $(FUZZ) -verbosity=0 -timeout=60 -malloc_limit_mb=1000000 \
			-entropic=0 -print_funcs=0 seeds/$$name || exit; \
	done

# The CPU's other instruction sets: NEON under QEMU, AVX-512 on SIMDe, and the portable kernels.
test-simd: setup-simd tests
	tests/simd/run.sh $(BUILD)/simd
	TOMBAC_MAX_ISA=portable TOMBAC_TEST_DEVICES=cpu $(CTEST) $(BUILD) \
		-R 'test_(cpu_|elementwise|products|windows)'

# On a GPU: make test-frameworks TOMBAC_TEST_DEVICES=cuda TORCH_PYTHON=<one with PyTorch for CUDA>
test-frameworks: $(if $(PREBUILT),,setup-frameworks tests site)
	$(WITH_NVRTC) $(TORCH_PYTHON) $(PYTEST) tests/frameworks

# GGUF models and tokenizers against Hugging Face's and llama.cpp's.
test-language: export TOMBAC_TEST_FULL ?= 1
test-language: $(if $(PREBUILT),,setup-frameworks tests setup-converter setup-language)
	$(WITH_NVRTC) $(TORCH_PYTHON) -m pytest -q $(PYTEST_ARGS) tests/language

# The long programs run in four parts. One that ends with 77 has said why it is skipped.
LONG = bf16x6|cached_attention|elementwise|moves|open_sizes|products|random_graphs|reductions|rewrites|tensor_[a-z_]*|windows
test-gpu: export TOMBAC_TEST_DEVICES = cuda
test-gpu: export TOMBAC_TEST_FULL ?= 1
test-gpu: export TOMBAC_TEST_GRAPHS ?= 12
test-gpu: $(if $(PREBUILT),,tests site)
	PYTHONPATH=python $(PYTHON) -c 'import tombac; print(tombac.device("cuda").name)'
	find $(BUILD)/tests/c -maxdepth 1 -type f -name 'test_*' -perm -u+x | \
		awk '{ n = /test_($(LONG))$$/ ? 4 : 1; for (i = 0; i < n; i++) print $$0, i "/" n }' | \
		$(WITH_NVRTC) xargs -P $(JOBS) -n 2 sh -c 'TOMBAC_TEST_SHARD=$$1 $$0 || test $$? = 77'
	$(PYTHON) $(PYTEST) --dist worksteal -k cuda tests/python

# Tensors of more than 2^31 elements, one program at a time since each takes up to 17 GB. For a GPU,
# add LARGE_DEVICES=cuda.
LARGE_DEVICES ?= cpu
test-large: $(if $(PREBUILT),,tests)
	for name in test_large test_large_layers; do \
		$(WITH_NVRTC) TOMBAC_TEST_LARGE=1 TOMBAC_TEST_DEVICES=$(LARGE_DEVICES) \
			$(BUILD)/tests/c/$$name || exit; \
	done

# Clean environments for the wheel and for pip's build from git, and Ray. They take minutes.
test-install: setup-install tests site
	$(PYTHON) -m pytest -q $(PYTEST_ARGS) tests/install/test_pip.py tests/install/test_ray.py

# What the working tree changes in plans and generated source, for a corpus that is made once.
# For example: make compare-plans OLD=main ARGS="--cases networks/resnet --targets cpu"
OLD ?= HEAD
compare-plans: setup-test setup-frameworks all
	$(PYTHON) scripts/plans/corpus.py nodes $(TOMBAC_DEV)/plans/corpus
	PYTHONPATH=tests/frameworks:bench \
		$(TORCH_PYTHON) scripts/plans/corpus.py networks $(TOMBAC_DEV)/plans/corpus
	$(PYTHON) scripts/plans/compare.py $(OLD) $(BUILD) $(ARGS)

# Cross-builds the library, the command, the Python package and the plug-ins for arm64 macOS, and
# looks into the files.
macos: export MACOS_PREFIX = $(TOMBAC_DEV)/macos
macos: setup-macos
	scripts/macos/prepare.sh $(PYTHON) $(MACOS_PREFIX)
	scripts/macos/build.sh $(PYTHON) $(BUILD)-macos $(JOBS) -DTOMBAC_WERROR=$(WERROR)
	$(PYTHON) -m pytest -q tests/install/test_macos.py

lint: setup-lint tests
	$(SOURCES) '*.[ch]' '*.cpp' '*.cu' '*.cl' '*.cuh' '*.metal' | \
		xargs clang-format --dry-run --Werror
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m ruff check .
	$(PYTHON) -m mypy
	$(SOURCES) '*.c' | xargs -P $(JOBS) -n 4 clang-tidy -p $(BUILD) --quiet \
		--extra-arg-before=-isystem$(TOMBAC_BUILD)/protobuf
	headers=$$($(PYTHON) -c 'import executorch; print(*executorch.__path__)')/include && \
		$(SOURCES) '*/executorch/*.cpp' | xargs -P $(JOBS) -I FILE clang-tidy --quiet FILE -- \
		-std=c++17 -Iinclude -DC10_USING_CUSTOM_GENERATED_MACROS -isystem $$headers \
		-isystem $$headers/executorch/runtime/core/portable_type/c10

format: setup-lint
	$(SOURCES) '*.[ch]' '*.cpp' '*.cu' '*.cl' '*.cuh' '*.metal' | xargs clang-format -i
	$(PYTHON) -m ruff format .

# For example: make bench-cpu ARGS="--all"
bench-cpu: setup-bench setup-frameworks tests
	PYTHONPATH=python $(PYTHON) bench/cpu.py --exporter $(TORCH_PYTHON) $(ARGS)

.PHONY: bench-quantized bench-blocks
bench-quantized: setup-bench setup-frameworks tests
	PYTHONPATH=python $(PYTHON) bench/quantized_cpu.py --exporter $(TORCH_PYTHON) $(ARGS)

bench-blocks: tests
	PYTHONPATH=python $(PYTHON) bench/blocks_cpu.py $(ARGS)

bench-cpu-ops: setup-frameworks tests
	$(BUILD)/bench_cpu_peak
	PYTHONPATH=python $(TORCH_PYTHON) bench/cpu_ops.py $(ARGS)

# For example: make bench-sizes ARGS="--memory 5000 --models minilm"
bench-sizes: setup-frameworks tests
	PYTHONPATH=python $(TORCH_PYTHON) bench/sizes_cpu.py $(ARGS)

# For example: make bench-detectors ARGS="--models yolo --sides 320 1024"
.PHONY: bench-detectors bench-detectors-gpu
bench-detectors: setup-frameworks tests
	PYTHONPATH=python $(TORCH_PYTHON) bench/dynamic_cpu.py $(ARGS)

bench-detectors-gpu: $(if $(PREBUILT),,tests)
	PYTHONPATH=python $(TORCH_PYTHON) bench/dynamic_gpu.py $(ARGS)

# Only the model's file is wanted of silero-vad.
.PHONY: bench-recurrent
bench-recurrent: setup-bench tests
	$(PYTHON) -m pip install -q --no-deps silero-vad
	PYTHONPATH=python $(PYTHON) bench/recurrent_cpu.py $(ARGS)

bench-sizes-gpu: $(if $(PREBUILT),,tests)
	PYTHONPATH=python $(TORCH_PYTHON) bench/sizes_gpu.py $(ARGS)

# The model is exported once, by onnxruntime-genai's builder.
.PHONY: bench-decode
bench-decode: setup-frameworks tests
	$(TORCH_PYTHON) -m pip install -q --no-deps onnxruntime-genai
	PYTHONPATH=python $(TORCH_PYTHON) bench/decode_cpu.py $(ARGS)

# NMS, top-k, RoiAlign and the FFT, and how the other irregular ops grow.
.PHONY: bench-algorithms bench-algorithms-gpu
bench-algorithms: setup-frameworks tests
	PYTHONPATH=python $(TORCH_PYTHON) bench/algorithms_cpu.py
	PYTHONPATH=python $(TORCH_PYTHON) bench/growth.py

bench-algorithms-gpu: $(if $(PREBUILT),,tests)
	PYTHONPATH=python $(TORCH_PYTHON) bench/algorithms_gpu.py $(ARGS)

bench-executorch: setup-frameworks tests
	PYTHONPATH=python $(TORCH_PYTHON) bench/delegates.py $(ARGS)

# Needs a TORCH_PYTHON whose PyTorch is built for CUDA, with torchvision, onnx and matplotlib.
bench-gpu: $(if $(PREBUILT),,tests)
	PYTHONPATH=python $(TORCH_PYTHON) bench/gpu.py --json $(BUILD)/bench-gpu.json $(ARGS)
	PYTHONPATH=python $(TORCH_PYTHON) bench/ops.py
	PYTHONPATH=python $(TORCH_PYTHON) bench/quantized_gpu.py
	PYTHONPATH=python $(TORCH_PYTHON) bench/portable.py
	PYTHONPATH=python $(TORCH_PYTHON) bench/gpu_start.py $(BUILD)/tombac
	$(TORCH_PYTHON) bench/chart.py $(BUILD)/bench-gpu.json $(BUILD)/bench-gpu.svg

clean:
	rm -rf $(BUILD) $(BUILD)-{sanitized,threads,fuzz,macos} python/tombac/*.so
