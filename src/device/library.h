/* Vendors' libraries are loaded at run time, into structs of function pointers. */
#ifndef TOMBAC_DEVICE_LIBRARY_H
#define TOMBAC_DEVICE_LIBRARY_H

#include "base/error.h"

/* An API lists its constants as X(name, value) and its calls as X(result, name, parameters), under
 * the vendor's names, so that a test can hold each against the vendor's header. */
#define TBI_API_CONSTANT(name, value) TBI_##name = (value),
#define TBI_API_POINTER(result, name, parameters) result(*name) parameters;
#define TBI_API_NAME(result, name, parameters) #name,

/* Fills `pointers`, a struct of TBI_API_POINTER, from the matching list of TBI_API_NAME. */
tb_status tbi_library_bind(void *library, int count, const char *const *names, void *pointers);

#endif
