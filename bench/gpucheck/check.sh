#!/usr/bin/env bash
# Checks weft on this host's GPU: check.sh [PART...]
# The parts are ops, large, older, cpu, models, families, speeds, llama-8b and llama-experts.
# It needs the NVIDIA driver. PyTorch, if python3 has it, is the peer for matrix products.
# The llama parts need LLAMA_BIN, the folder of a llama.cpp that was built for this GPU,
# and pass BENCH_FLAGS on to bench.
set -uo pipefail
[[ -z ${LLAMA_BIN:-} ]] || LLAMA_BIN=$(realpath "$LLAMA_BIN") || exit
cd "$(dirname "$0")" || exit

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

large=TestOpSuiteAtTheSizesOfRealModels
older=TestKernelsForOlderGPUs
families='OnAGPUAlone|Draft|Mirror'

part_ops() { suite ./cuda.test -test.skip "$large|$older|$families"; }

part_large() { suite ./cuda.test -test.run $large; }

part_older() { suite ./cuda.test -test.run $older; }

part_cpu() { suite ./cpu.test -test.run DeviceSuite; }

part_models() { ./gpucheck models; }

part_families() { suite ./cuda.test -test.run "$families"; }

part_speeds() {
	./cuda.test -test.run '^$' -test.bench 'Bandwidth|Decode|MatMul|Type' -test.benchtime 300ms | tee "$logs/speeds" || return
	if python3 -c 'import torch' 2>/dev/null; then
		# shellcheck disable=SC2046 # one argument for each shape
		python3 cublas.py $(grep -oE '/[0-9]+x[0-9]+x[0-9]+' "$logs/speeds" | tr -d / | sort -u) >>"$logs/speeds" || return
	fi
	./gpucheck speeds <"$logs/speeds"
}

part_llama-8b() { beside_llama gpu-8b; }

part_llama-experts() { beside_llama gpu-experts; }

beside_llama() {
	local cores
	# This shell's CPUs, with ranges such as 0-7 written out.
	cores=$(awk -F '[\t,]' '/^Cpus_allowed_list/ {
		for (i = 2; i <= NF; i++) { n = split($i, ends, "-"); for (c = ends[1]; c <= ends[n]; c++) print c }
	}' /proc/self/status | paste -sd,)
	# shellcheck disable=SC2086 # one argument for each flag
	./bench --weft-bin "$PWD" --llama-bin "${LLAMA_BIN:-}" --cores "$cores" --rounds 5 --case "$1" ${BENCH_FLAGS:-}
}

# Runs a test binary, and prints what did not pass and how much did. None is a failure.
suite() {
	local passed status=0
	"$@" -test.v >"$logs/suite" 2>&1 || status=1
	grep -vE '^ *(=== |--- PASS|PASS$)' "$logs/suite"
	passed=$(grep -c -- '--- PASS' "$logs/suite") || status=1
	echo "$passed passed"
	return $status
}

if [[ $# -eq 0 ]]; then
	set -- ops large older cpu models families speeds ${LLAMA_BIN:+llama-8b llama-experts}
	[[ -n ${LLAMA_BIN:-} ]] || echo "LLAMA_BIN is not set, so weft is not compared with llama.cpp."
fi
for part in "$@"; do
	if ! declare -F "part_$part" >/dev/null; then
		echo "there is no part $part: use one of $(compgen -A function part_ | cut -d_ -f2 | paste -sd' ')" >&2
		exit 2
	fi
	if [[ $part == llama-* && -z ${LLAMA_BIN:-} ]]; then
		echo "$part needs LLAMA_BIN: set it to the folder with llama-server and llama-bench" >&2
		exit 2
	fi
done
./gpucheck gpus || exit
failed=()
for part in "$@"; do
	echo "== $part (at ${SECONDS}s)"
	"part_$part" || failed+=("$part")
done
if [[ ${#failed[@]} -gt 0 ]]; then
	echo "FAILED: ${failed[*]}"
	exit 1
fi
echo "All passed in ${SECONDS}s."
