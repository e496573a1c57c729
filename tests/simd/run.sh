#!/bin/bash
# Checks the micro-kernels of each instruction set, on an x86-64 machine with AVX2: tests/simd/run.sh FOLDER
set -euo pipefail
mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")/../.."
common=(-std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -Iinclude -Isrc tests/simd/check.c
    src/base/dtype.c src/graph/op_table.c src/graph/reference/scalar.c src/cpu/loop/floats.c
    src/cpu/loop/integers.c -fopenmp-simd -lm)

gcc -O2 -DCHECKED=tbi_simd_avx2 src/cpu/simd/avx2.c "${common[@]}" -o "$out/avx2"
"$out/avx2"

aarch64-linux-gnu-gcc -O2 -static -DCHECKED=tbi_simd_neon src/cpu/simd/neon.c "${common[@]}" \
    -o "$out/neon"
qemu-aarch64 "$out/neon"

gcc -Og -mavx2 -mfma -Wno-psabi -DCHECKED=tbi_simd_avx512 tests/simd/emulated_avx512.c \
    "${common[@]}" -o "$out/avx512"
"$out/avx512"

quantized=(-std=c11 -D_GNU_SOURCE -Wall -Wextra -Wno-missing-field-initializers -Werror -Iinclude
    -Isrc tests/simd/check_quantized.c -lm)

gcc -O1 -DCHECKED=tbi_quantized_avx2 src/cpu/quantized/simd/avx2.c "${quantized[@]}" \
    -o "$out/quantized_avx2"
"$out/quantized_avx2"

aarch64-linux-gnu-gcc -O1 -static -DCHECKED=tbi_quantized_neon src/cpu/quantized/simd/neon.c \
    "${quantized[@]}" -o "$out/quantized_neon"
qemu-aarch64 "$out/quantized_neon"

gcc -Og -mavx2 -mfma -Wno-psabi -DCHECKED=tbi_quantized_avx512 tests/simd/emulated_avx512_vnni.c \
    src/base/dtype.c "${quantized[@]}" -o "$out/quantized_avx512"
"$out/quantized_avx512"
