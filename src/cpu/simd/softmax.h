/* The softmax inside attention. */

/* Replaces vectors by e^(x - top), and adds them to `sum`. */
INLINE vec weigh(int ways, float *row, float top, vec sum) {
    vec x[WAYS];
    EACH_WAY x[w] = in_order(at_least(load(row + w * LANES) - top, splat(-88)));
    short_exp(ways, x, 1, 0);
    EACH_WAY {
        store(row + w * LANES, x[w]);
        sum += x[w];
    }
    return sum;
}

KERNEL float softmax_row(float *row, int64_t count, float scale, const float *mask) {
    int64_t whole = count / LANES * LANES, rest = count - whole, i = 0;
    vec most = splat(-INFINITY), sum = splat(0);
    /* A NaN may get lost in the maximum, but it reaches the sum. */
    for (; i < whole; i += LANES) {
        vec x = mul_add(load(row + i), splat(scale), mask ? load(mask + i) : splat(0));
        store(row + i, x);
        most = at_least(most, x);
    }
    if (rest) {
        vec x = mul_add(load(row + i), splat(scale), mask ? load_part(mask + i, rest) : splat(0));
        x = choose(lanes_below(rest), x, splat(-INFINITY));
        store(row + i, x);
        most = at_least(most, x);
    }
    float top = fold_lanes_MAXIMUM(most);
    if (mask && top < -FLT_MAX)
        top = -FLT_MAX;
    for (i = 0; i + (WAYS - 1) * LANES < count; i += WAYS * LANES)
        sum = weigh(WAYS, row + i, top, sum);
    for (; i < count; i += LANES)
        sum = weigh(1, row + i, top, sum);
    return fold_lanes_ADD(sum);
}

KERNEL void scale_row(float *row, int64_t count, float factor) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(row + i, load(row + i) * factor);
    for (; i < count; i++)
        row[i] *= factor;
}
