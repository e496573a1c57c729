/* A worker of split.cu in half precision: a warp with a ring of tiles, and mma.sync. */

static_assert(TILE_ROWS == 16 && STAGES * STAGE_BYTES <= WARP_BYTES, "the host's layout differs");

/* `rows` are the thread's two. */
DEVICE void load_queries(word (&fragments)[DEPTH_STEPS][4], const unsigned short *first_head,
                         const int (&rows)[2]) {
    UNROLL for (int r = 0; r < 2; r++) {
        const word *row = (const word *)(first_head + rows[r] / QUERIES * (long long)Q_HEAD_PITCH +
                                         rows[r] % QUERIES * (long long)Q_ROW_PITCH);
        UNROLL for (int i = 0; i < 2 * DEPTH_STEPS; i++) fragments[i / 2][i % 2 * 2 + r] =
            8 * r < MOST_ROWS && 8 * i < DEPTH ? row[4 * i + threadIdx.x % 4] : 0;
    }
}

DEVICE void leave_records(float *records, const queries &mine) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int r = 0; r < (MOST_ROWS > 8 ? 2 : 1); r++) {
        float *record = records + (lane / 4 + 8 * r) * RECORD;
        UNROLL for (int at = 0; at < VALUE_DEPTH; at += 8) {
            const float *pair = mine.sums + at / 2 + 2 * r;
            *(float2 *)(record + at + lane % 4 * 2) = {pair[0], pair[1]};
        }
        const float total = mine.rows.whole_total(r);
        if (lane % 4 == 0)
            *(float2 *)(record + VALUE_DEPTH) = {mine.rows.peak[r], total};
    }
}

/* Leaves a record for each row from `first_row` on, in the warp's part of shared memory. */
DEVICE void attend_part(const unsigned short *q, const unsigned short *k, const unsigned short *v,
                        const void *mask, const int *bounds, const int *lengths, const float *sinks,
                        int matrix, int first_row, int worker) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const long long head = matrix % HEADS, batch = matrix / HEADS;
    const int rows[] = {least(first_row + lane / 4, ROWS - 1),
                        least(first_row + lane / 4 + 8, ROWS - 1)};
    const word ring = shared_base() + warp * WARP_BYTES;
    key_range<MOST_QUERIES> keys(bounds, lengths,
                                 matrix + least(first_row + lane % 16, ROWS - 1) / QUERIES, 0);
    UNROLL for (int d = 1; BOUNDED && d < 16; d *= 2) {
        keys.end = max(keys.end, __shfl_xor_sync(~0u, keys.end, d));
        keys.plain = least(keys.plain, __shfl_xor_sync(~0u, keys.plain, d));
    }
    const int first_tile = keys.first + worker;
    auto copy_tile = [&](int turn) {
        const word stage = ring + turn % STAGES * STAGE_BYTES;
        const int tile = first_tile + turn * WORKERS;
        if (tile < keys.end) {
            copy_rows<32, TILE_K, DEPTH>(
                stage, k + batch * K_BATCH_PITCH + head / KEY_GROUP * K_HEAD_PITCH, K_ROW_PITCH,
                tile * TILE_K, keys.length);
            copy_rows<32, TILE_K, VALUE_DEPTH>(stage + TILE_K * KEY_PITCH,
                                               v + batch * V_BATCH_PITCH +
                                                   head / KEY_GROUP * V_HEAD_PITCH,
                                               V_ROW_PITCH, tile * TILE_K, keys.length);
        }
        commit_copies();
    };
    queries mine = {};
    UNROLL for (int r = 0; r < 2; r++) {
        mine.rows.start_row(r, rows[r] % QUERIES, keys.length,
                            worker ? LOWEST : sink_of(sinks, matrix + rows[r] / QUERIES));
    }
    load_queries(mine.fragments, q + batch * Q_BATCH_PITCH + head * Q_HEAD_PITCH, rows);
    UNROLL for (int turn = 0; turn < STAGES; turn++) copy_tile(turn);

    /* With `query` zero, the softmax asks for the mask of queries 0 and 8. */
    const long long mask_rows[] = {mask_row_of(matrix + rows[0] / QUERIES, rows[0] % QUERIES),
                                   mask_row_of(matrix + rows[1] / QUERIES, rows[1] % QUERIES)};
    auto mask_row = [&](int query) { return query ? mask_rows[1] : mask_rows[0]; };
    _Pragma("unroll 1") for (int turn = 0, tile = first_tile; tile < keys.end;
                             turn++, tile += WORKERS) {
        await_copies<STAGES - 1>();
        __syncwarp();
        attend<TILE_K / 16, ENDS_RAGGED>(mine, ring + turn % STAGES * STAGE_BYTES, tile, mask,
                                         mask_row, keys.masks(tile));
        __syncwarp();
        copy_tile(turn + STAGES);
    }
    leave_records((float *)(shared_memory + warp * WARP_BYTES), mine);
}
