#!/bin/sh
# Compiles the kernels to PTX: build.sh [FOLDER [MODULE...]]. The committed PTX
# comes from nvcc 12.4.131, whose version sets the oldest driver that loads it.
set -eu
here=$(dirname "$0")
out=$(realpath "${1:-$here/ptx}")
[ $# -gt 1 ] && shift || set -- basic extra matvec matmul decoded attention attention_q8 entries entries_unaligned sparse recurrent
cd "$here"
for module in "$@"; do
	targets="75 80 90a"
	case $module in basic | extra | attention_q8 | entries_unaligned | sparse | recurrent) targets=75 ;; esac
	for target in $targets; do
		"${NVCC:-nvcc}" -ptx -std=c++17 -Werror all-warnings -arch="compute_$target" -DWEFT_ARCH="${target%a}" \
			-o "$out/$module.sm_$target.ptx" "$module.cu"
		# Comments and padding are a quarter of the text.
		sed -i -E 's://.*::; s/[[:space:]]+/ /g; s/^ //; s/ $//; /^$/d' "$out/$module.sm_$target.ptx"
	done
done
