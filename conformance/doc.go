// Package conformance compares weft with transformers and llama.cpp, on real
// weights. Its tests run only with the build tag of the same name:
//
//	go test -tags conformance -timeout 60m -v ./conformance
//
// They download SmolLM2-135M-Instruct, GPT-2 and all-MiniLM-L6-v2, and need three
// variables:
//
//	CONFORMANCE_PYTHON  a Python with torch, transformers, peft, gguf and openai
//	CONFORMANCE_GGUF    SmolLM2-135M-Instruct as an F16 GGUF, as llama.cpp's
//	                    convert_hf_to_gguf.py --outtype f16 makes it
//	LLAMA_BIN           a folder with llama-quantize, llama-perplexity and llama-server
package conformance
