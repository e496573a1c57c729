/* The softmax inside attention. */

KERNEL void softmax_row(float *row, int64_t count, float scale, const float *mask) {
    int64_t whole = count / LANES * LANES, rest = count - whole;
    vec most = splat(-INFINITY), sum = splat(0);
    for (int64_t i = 0; i < whole; i += LANES) {
        vec x = load(row + i) * scale + (mask ? load(mask + i) : splat(0));
        store(row + i, x);
        most = at_least(most, x);
    }
    vec last = load_part(row + whole, rest) * scale;
    last = choose(lanes_below(rest), mask ? last + load_part(mask + whole, rest) : last,
                  splat(-INFINITY));
    /* A NaN may get lost here, but it reaches the sum. */
    float top = fold_lanes_MAXIMUM(at_least(most, last));
    for (int64_t i = 0; i < whole; i += LANES) {
        vec x = short_exponential(load(row + i) - top);
        store(row + i, x);
        sum += x;
    }
    last = short_exponential(last - top);
    float share = 1 / fold_lanes_ADD(sum + last);
    for (int64_t i = 0; i < whole; i += LANES)
        store(row + i, load(row + i) * share);
    store_part(row + whole, last * share, rest);
}
