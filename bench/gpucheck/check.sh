#!/usr/bin/env bash
# Checks weft on this host's GPU: check.sh [ops] [cpu] [models] [speeds]
# It needs the NVIDIA driver. PyTorch, if python3 has it, is the peer for matrix products.
set -uo pipefail
cd "$(dirname "$0")" || exit

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

part_ops() { suite ./cuda.test; }

part_cpu() { suite ./cpu.test -test.run DeviceSuite; }

part_models() { ./gpucheck models; }

part_speeds() {
	./cuda.test -test.run '^$' -test.bench 'Bandwidth|Decode|MatMul' -test.benchtime 300ms | tee "$logs/speeds" || return
	if python3 -c 'import torch' 2>/dev/null; then
		# shellcheck disable=SC2046 # one argument for each shape
		python3 cublas.py $(grep -oE '/[0-9]+x[0-9]+x[0-9]+' "$logs/speeds" | tr -d / | sort -u) >>"$logs/speeds" || return
	fi
	./gpucheck speeds <"$logs/speeds"
}

# Runs a test binary, and prints what did not pass and how much did.
suite() {
	local status=0
	"$@" -test.v >"$logs/suite" 2>&1 || status=1
	grep -vE '^ *(=== |--- PASS|PASS$)' "$logs/suite"
	echo "$(grep -c -- '--- PASS' "$logs/suite") passed"
	return $status
}

./gpucheck gpus || exit
[[ $# -gt 0 ]] || set -- ops cpu models speeds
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
