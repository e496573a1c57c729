/* The rows of bytes that an int8 product multiplies. Those of a convolution are its windows, which
 * are copied side by side a block at a time, with their padding (im2col). */
#ifndef TOMBAC_CPU_QUANTIZED_GATHER_H
#define TOMBAC_CPU_QUANTIZED_GATHER_H

#include "cpu/anchors/anchors.h"

/* Gathering may write this many bytes past the end of a row. */
enum { TBI_GATHER_SLACK = 16 };

typedef struct tbi_byte_rows {
    int64_t depth;
    /* Without a window: from a row's number to its offset. It lies in the plan's arena. */
    const tbi_view *places;
    tbi_window window; /* its channels are those of one group */
    tbi_image_steps steps;
    uint8_t fill;
    bool flips; /* the top bits, which turns u8 into i8 less 128, or i8 into u8 plus 128 */
} tbi_byte_rows;

/* Copies `count` rows, from number `first` on, to lie `pitch` bytes apart. */
void tbi_gather_rows(const tbi_byte_rows *rows, const uint8_t *data, int64_t first, int64_t count,
                     uint8_t *to, int64_t pitch);

#endif
