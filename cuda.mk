# The CUDA build. CUDA_HOME is a 12.x toolkit: headers to build, nvcc 12.4.131 for the PTX.
export CUDA_HOME ?= /usr/local/cuda
# cuda.h is the same for x86-64 and arm64, so any target's will do, also to cross-compile.
CUDA_ENV = CGO_ENABLED=1 CGO_CFLAGS="-O2 -g $(addprefix -I,$(CUDA_HOME)/include $(wildcard $(CUDA_HOME)/targets/*/include))"
CUDA_PACKAGES = ./devices/cuda/... ./bench/gpucheck ./examples/gpu-workers
CUDA_RELEASE = -tags cuda -ldflags '-s -w'
BUNDLE = dist/gpu-check

.PHONY: cuda-ptx cuda-build cuda-test cuda-lint gpu-check

cuda-ptx: ## Compile the kernels to the PTX that is committed
	NVCC=$(CUDA_HOME)/bin/nvcc devices/cuda/kernels/build.sh

cuda-build: ## Build the programs with CUDA, into dist/cuda
	$(CUDA_ENV) go build $(CUDA_RELEASE) -o dist/cuda/ ./cmd/...

cuda-test: ## Test the CUDA code on the stand-in, and on a GPU if there is one
	$(CUDA_ENV) go test -tags cuda,standin -timeout 20m $(CUDA_PACKAGES)

cuda-lint: ## Vet and lint the CUDA code
	$(CUDA_ENV) go vet -tags cuda,standin $(CUDA_PACKAGES)
	$(CUDA_ENV) golangci-lint run --allow-parallel-runners --build-tags cuda,standin $(CUDA_PACKAGES)

gpu-check: ## Build dist/gpu-check.tar.gz: unpack it on a GPU host and run check.sh
	rm -rf $(BUNDLE) && mkdir -p $(BUNDLE)
	$(CUDA_ENV) go test -c $(CUDA_RELEASE) -o $(BUNDLE)/ ./devices/cuda ./devices/cpu
	$(CUDA_ENV) go build $(CUDA_RELEASE) -o $(BUNDLE)/ ./bench/gpucheck ./cmd/coordinator
	go build -ldflags '-s -w' -o $(BUNDLE)/ ./bench
	cp bench/gpucheck/check.sh bench/gpucheck/cublas.py $(BUNDLE)
	tar -C dist -czf $(BUNDLE).tar.gz gpu-check
	test $$(du -m $(BUNDLE).tar.gz | cut -f1) -lt 60
