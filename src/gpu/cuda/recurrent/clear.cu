/* Marks the PIECES of resident.cu's `mail` as not yet written. */
TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    const long piece = (long)blockIdx.x * THREADS + threadIdx.x;
    if (piece < PIECES)
        ((uint4 *)mail)[piece] = make_uint4(~0u, ~0u, ~0u, ~0u);
}
