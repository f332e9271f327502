GENERATORS = devices/cpu/internal/gen
# Files behind these tags are vetted and linted with the rest.
TAGS = conformance,integration

.PHONY: test lint generate bench conformance integration

test: ## Needs only Go
	go test ./...

lint:
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet -tags $(TAGS) ./...
	golangci-lint run --build-tags $(TAGS) ./...
	cd $(GENERATORS) && go vet ./... && golangci-lint run ./...

generate: ## Rewrite the CPU kernels' assembly
	cd $(GENERATORS) && go run ./matmul && go run ./vector && go run ./arm64

bench: ## Against llama.cpp and ik_llama.cpp; see docs/reference/performance.md
	go run ./bench $(ARGS)

conformance: ## Against transformers, llama.cpp and published tokenizer cases; see conformance/doc.go
	go test ./internal/llm/tokenizer
	go test -tags conformance -short -timeout 2h -v ./conformance

integration: ## Faults between separate hosts; needs Docker, or root on Linux
	go test -tags integration -timeout 30m ./integration $(ARGS)

include cuda.mk
include release.mk
