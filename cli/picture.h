/* Pictures as inputs, prepared as torchvision's classifiers expect them. */
#ifndef TOMBAC_CLI_PICTURE_H
#define TOMBAC_CLI_PICTURE_H

#include "job.h"

/* Both judge by the first 16 bytes of a file. The second names a format that is not read. */
bool is_picture(const char *start, size_t size);
const char *other_picture_format(const char *start, size_t size);

/* A tensor on the CPU for `port`, of the `wanted` shape where that is not open. */
tb_tensor *load_picture(const char *path, const tb_port *port, const shape *wanted,
                        const picture_options *o);

#endif
