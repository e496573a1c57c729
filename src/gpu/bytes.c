#include "gpu/bytes.h"

#include "gpu/sizing.h"

bool tbi_gpu_converts_words(const tbi_gpu_source *s, tb_dtype dtype) {
    return tbi_is_fp8(dtype) ? tbi_has_fp8(s->target->device)
                             : tbi_is_int8(dtype) && s->target->device->has_mma;
}

/* Fills a pattern whose $0 is the dtype's name. The functions are in the dialect's section for it.
 */
static const char *spell(tbi_gpu_source *s, tb_dtype dtype, const char *pattern, const char *a,
                         const char *b) {
    tbi_gpu_use(s, tbi_is_fp8(dtype) ? "fp8_words" : "int8_words", TB_DTYPE_NONE);
    return tbi_gpu_fill(s, pattern, (const char *[]){tb_dtype_name(dtype), a, b});
}

const char *tbi_gpu_lane_of_word(tbi_gpu_source *s, tb_dtype dtype, const char *word) {
    return spell(s, dtype, "tb_lane_$0($1, l % 4)", word, NULL);
}

const char *tbi_gpu_saturated_byte(tbi_gpu_source *s, tb_dtype dtype, const char *value) {
    return spell(s, dtype, "($2)tb_pack_$0($1, $1, 0)", value, tbi_gpu_value_type(s, dtype));
}

const char *tbi_gpu_saturated_float(tbi_gpu_source *s, tb_dtype dtype, const char *value) {
    return spell(s, dtype,
                 dtype == TB_U8 ? "tb_round_u8($1)" : "tb_lane_$0(tb_pack_$0($1, $1, 0), 0)", value,
                 NULL);
}

void tbi_gpu_saturate_words(tbi_gpu_source *s, tb_dtype dtype, const char *vector,
                            const char *floats, int width) {
    tbi_gpu_print(s, "    TB_EACH(l, %d) %s;\n", (width + 3) / 4,
                  spell(s, dtype,
                        width == 2 ? "$1.pair[l] = tb_pack_$0($2[0], $2[1], 0)"
                                   : "$1.pair[l] = tb_pack_$0($2[4 * l], $2[4 * l + 1], "
                                     "tb_pack_$0($2[4 * l + 2], $2[4 * l + 3], 0))",
                        vector, floats));
}
