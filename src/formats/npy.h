/* NumPy's .npy files, behind tb_tensor_load and tb_tensor_save. */
#ifndef TOMBAC_FORMATS_NPY_H
#define TOMBAC_FORMATS_NPY_H

#include "tombac/tensor.h"

/* A dense tensor on the CPU, from the bytes of a file. Messages do not name the file. */
tb_status tbi_npy_parse(const void *data, size_t size, tb_tensor **tensor);

#endif
