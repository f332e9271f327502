// Package conformance compares weft with transformers and llama.cpp, on real
// weights. Its tests run only with the build tag of the same name:
//
//	go test -tags conformance -short -timeout 2h -v ./conformance
//
// Without -short, ggml's op suite runs all its cases, which takes far longer. The chat
// templates to compare go in shared/templates, beside the checkout, as NAME.jinja.
//
// The tests download SmolLM2-135M-Instruct, SmolVLM-256M-Instruct, GPT-2, all-MiniLM-L6-v2
// and some other models' tokenizer files, and need cc and these variables:
//
//	CONFORMANCE_PYTHON  a Python with torch, torchvision, pillow, transformers, peft, gguf, openai, anthropic and ollama
//	CONFORMANCE_GGUF    SmolLM2-135M-Instruct as an F16 GGUF, as llama.cpp's
//	                    convert_hf_to_gguf.py --outtype f16 makes it
//	CONFORMANCE_VOCABS  the models folder of llama.cpp's source, with ggml-vocab-*.gguf
//	CONFORMANCE_CLAUDE  the program claude, from npm's @anthropic-ai/claude-code
//	CONFORMANCE_CODEX   the program codex, from npm's @openai/codex
//	LLAMA_BIN           a folder with llama-quantize, llama-perplexity, llama-tokenize,
//	                    llama-imatrix and llama-server, built on ggml 0.25.3 with -DGGML_RPC=ON
//	LLAMA_CONVERT       the path of llama.cpp's convert_hf_to_gguf.py
//	RPC_SERVER_V4       an rpc-server built on ggml 0.12.0
//	RPC_SERVER_V5       the same on ggml 0.21.0
//	RPC_SERVER_V7       the same on ggml 0.25.3
//	RPC_SERVER_VULKAN   that one, built with -DGGML_VULKAN=ON; Mesa's lavapipe will do as its driver
//	RPC_SERVER_BLAS     that one, built with -DGGML_BLAS=ON
//	BACKEND_OPS_V4      test-backend-ops of ggml 0.12.0, built with -DGGML_RPC=ON
//	                    and shared libraries
//	BACKEND_OPS_V5      the same of ggml 0.21.0
//	BACKEND_OPS_V7      the same of ggml 0.25.3
//
// The models to compare with transformers are listed in families/ and images.json. Set
// CONFORMANCE_REFERENCES to a folder to keep what transformers computed between runs.
//
// Coding agents run against a model whose tokens are scripted, with an empty home and in a
// network namespace that has only loopback. That takes Linux with user namespaces, unshare and ip.
//
// BenchmarkGateway runs the model in BENCH_GGUF, with the llama-bench and the
// ggml-rpc-server in LLAMA_BIN.
//
// A family is compared with transformers on a small random model with uneven shapes and
// perturbed norms: on one worker, on three by layers, which must give the same bits, and on
// three by tensors. Its next 24 greedy tokens may part from the reference's only where the two
// best are within the tolerance. llama.cpp and weft also read one random GGUF of each family.
// Logits are compared with transformers' at ten places in a prompt, and with llama.cpp's over the
// second half of 256 tokens.
package conformance
