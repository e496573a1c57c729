/* The little that is done to protobuf's bytes outside its parser. */
#ifndef TOMBAC_FORMATS_ONNX_WIRE_H
#define TOMBAC_FORMATS_ONNX_WIRE_H

#include "formats/file.h"

/* The parser copies all that it reads. So it gets this copy of the model, in which large tensors
 * say where in the file their elements lie. Returns its size; `slim` may be NULL. */
size_t tbi_onnx_without_weights(tbi_file model, uint8_t *slim);

/* Tells why the parser refused a file, from the framing of its outermost fields. */
tb_status tbi_onnx_explain_damage(tbi_file model);

#endif
