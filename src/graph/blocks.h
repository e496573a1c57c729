/* Block weights: a matrix [n, k] of codes, in whose rows each block has its own scale. Every file
 * format is brought into this one without loss, so kernels need an unpacker only for each width.
 *
 * The fields of tbi_block_format:
 *
 *   bits         of a code: 4, 5, 6 or 8
 *   block        codes that share a scale: 16, or a multiple of 32. It divides k, and so does 32.
 *   coding       a tb_coding
 *   offset       a tb_block_offset, which gives the formula of a weight
 *   super        0, or the codes that share a super-scale: a multiple of `block` that divides k
 *   coarse_data  a product may round its data to 8 bits, with a scale for each 32 or each block
 *
 * The operands, of which one that the format does not use is a zero of rank 0:
 *
 *   codes         u8 [n, k / 32, 4 * bits]
 *   scales        f32, f16 or bf16 [n, k / block]; i8 if there are super-scales
 *   offsets       [n, k / block]: u8 zero points, or minimums in the dtype of the scales
 *   super-scales  f32 or f16 [n, k / super, 1], or [..., 2] with the second for the minimums
 *
 * Of a group of 32 codes c, in 4 * bits bytes:
 *
 *   8 bits       byte i is c[i]
 *   4 to 6 bits  byte i has the low four bits of c[i], and above them those of c[i + 16]
 *   5 bits       bit j of byte 16 + i is bit 4 of c[8 * i + j]
 *   6 bits       bits 2 * j and 2 * j + 1 of byte 16 + i are bits 4 and 5 of c[8 * j + i]
 *
 * All that is here builds graph nodes, so for constants it happens once, when they are folded. */
#ifndef TOMBAC_GRAPH_BLOCKS_H
#define TOMBAC_GRAPH_BLOCKS_H

#include "graph/graph.h"

enum { TBI_CODE_GROUP = 32, TBI_BLOCK_OPERANDS = TBI_SUPER_SCALES + 1 };

static inline bool tbi_is_block_size(int64_t size) {
    return size == 16 || (size > 0 && size % TBI_CODE_GROUP == 0);
}

/* The 16 values of a coding of 4-bit floats; NULL for any other. */
const float *tbi_code_table(int64_t coding);
/* What a code stands for, before its scale and offset. */
float tbi_code_value(int64_t coding, int code);

/* `operands` are indexed by role, and those that the format does not use may be TB_NO_VALUE. */

/* The weights [n, k] as floats. It has no use for the data operand. */
tb_value tbi_dequantize_blocks(tb_graph *graph, tb_dtype dtype, const tb_value *operands,
                               const tbi_block_format *format);
/* Data [m, k] by the transpose of the weights, in the dtype of the data and summed in f32. Data
 * with shorter rows is padded with zeros. */
tb_value tbi_block_matmul(tb_graph *graph, const tb_value *operands,
                          const tbi_block_format *format);
/* Fills `operands` from a DEQUANTIZE_BLOCKS. */
void tbi_block_operands(const tbi_node *node, tb_value operands[TBI_BLOCK_OPERANDS]);
/* For operands from outside: what is wrong with them or the format, or NULL. */
const char *tbi_blocks_misfit(const tb_graph *graph, const tb_value *operands,
                              const tbi_block_format *format);
/* tbi_decompose for a DEQUANTIZE_BLOCKS. */
tb_value tbi_decompose_blocks(tb_graph *graph, const tbi_node *node);

/* (x - zero) * scale as block weights, for `x` [n, k] of u8, i8 or fp8. `format` has the block, any
 * `coarse_data`, and the bits as in tb_quant_desc. `scales` and the optional `zeros` are [n,
 * blocks], and the last block may be short. With fp8 the zero points are ignored. The result is a
 * slice of a DEQUANTIZE_BLOCKS. */
tb_value tbi_as_blocks(tb_graph *graph, tb_dtype dtype, tb_value x, tb_value scales, tb_value zeros,
                       tbi_block_format format);

/* Bits in bytes. These take any view, and give u8. */

/* [..., fields] to [...]: field j, which must fit `width` bits, goes to bit j * width. */
tb_value tbi_pack_bits(tb_graph *graph, tb_value fields, int64_t width);
/* [...] to [..., 8 / width]. */
tb_value tbi_unpack_bits(tb_graph *graph, tb_value bytes, int64_t width);
/* The codes operand from [n, k / 2], where each byte has two neighbours, the first in its low half.
 */
tb_value tbi_codes_from_pairs(tb_graph *graph, tb_value pairs);
/* Between one code a byte, [n, k], and the codes operand. Higher bits are dropped. */
tb_value tbi_pack_codes(tb_graph *graph, tb_value codes, int64_t bits);
tb_value tbi_unpack_codes(tb_graph *graph, tb_value codes, int64_t bits);

#endif
