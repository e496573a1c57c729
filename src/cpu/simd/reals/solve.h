/* Gauss's elimination with row pivoting. */

INLINE real size_of_real(real x) {
    return x < 0 ? -x : x;
}

INLINE void subtract_multiple(real *row, const real *other, real share, int64_t count) {
#pragma omp simd
    for (int64_t c = 0; c < count; c++)
        row[c] -= share * other[c];
}

/* Brings the row with the largest first entry to the top. The row that it displaces changes its
 * sign, which keeps the determinant. */
INLINE void raise_pivot(real *top, int64_t rows, int64_t columns, int64_t pitch) {
    real *best = top;
    for (int64_t i = 1; i < rows; i++)
        if (size_of_real(top[i * pitch]) > size_of_real(*best) || isnan(top[i * pitch]))
            best = top + i * pitch;
    for (int64_t c = 0; best != top && c < columns; c++) {
        const real displaced = top[c];
        top[c] = best[c];
        best[c] = -displaced;
    }
}

KERNEL void clear_column(void *corner, int64_t rows, int64_t columns, int64_t pitch) {
    real *top = corner;
    raise_pivot(top, rows, columns, pitch);
    for (int64_t i = 1; i < rows && *top != 0; i++)
        subtract_multiple(top + i * pitch + 1, top + 1, top[i * pitch] / *top, columns - 1);
}

KERNEL void substitute_row(const void *from_pivot, int64_t later, int64_t sides, void *result) {
    const real *row = from_pivot;
    real *out = result;
    out[0] = row[0];
    memcpy(out + 1, row + 1 + later, (size_t)sides * sizeof *out);
    for (int64_t j = 1; sides && j <= later; j++)
        subtract_multiple(out + 1, out + j * (1 + sides) + 1, row[j], sides);
    for (int64_t c = 1; c <= sides; c++)
        out[c] /= row[0];
}
