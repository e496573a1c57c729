/* The sorting key of element `i` of a line of `x`, which is (outer, X_LENGTH, INNER). A place past
 * the end has the last key of all. */
#define KEY_AT(line, i)                                                                   \
    ((i) < X_LENGTH ? key_of(TB_ARGS x + x_at(((line) / INNER * X_LENGTH + (i)) * INNER + \
                                              TB_REM(line, INNER)))                       \
                    : ~(key)0)

TB_INLINE key key_of(TB_PARAMS const TB_GLOBAL x_type *element) {
#if POSITIONS
    return (long)*element + (*element < 0 ? EXTENT : 0);
#else
    key raw = *(const TB_GLOBAL bits *)element, sign = (key)1 << (8 * sizeof(bits) - 1);
    key size = raw & (sign - 1), ordered = SIGNED ? raw ^ sign : BOOLS ? raw != 0 : raw;
    /* The two zeros are equal, and so are all NaNs, above everything else. */
    if (INFINITE != 0)
        ordered = size > INFINITE ? ~(key)0 : raw & sign ? sign - size : sign + size;
    return DESCENDING ? ~ordered : ordered;
#endif
}
