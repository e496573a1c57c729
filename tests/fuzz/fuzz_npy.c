/* Reads any bytes as a .npy file. Errors are fine; crashes and made-up elements are not. */
#include <stdlib.h>

#include "formats/npy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tb_tensor *tensor = NULL;
    if (tbi_npy_parse(data, size, &tensor) == TB_OK &&
        (size_t)tb_tensor_count(tensor) * tb_dtype_size(tb_tensor_dtype(tensor)) >= size)
        abort();
    tb_tensor_free(tensor);
    return 0;
}
