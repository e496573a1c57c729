/* DLPack capsules, in their old form and in the versioned one of DLPack 1. The structs restate the
 * standard's layout, since distributions still ship a header from before versioning. */
#include "bridge.h"

#include <stdlib.h>

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_index;
    int32_t rank;
    uint8_t kind, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_plain {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_plain *);
} dl_plain;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DL_READ_ONLY = 1 };

static const char plain_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

/* The capsule stays unconsumed, so whoever holds it keeps the memory alive. */
PyObject *bridge_read_capsule(PyObject *module, PyObject *capsule) {
    (void)module;
    const dl_tensor *tensor = NULL;
    bool read_only = false;
    if (PyCapsule_IsValid(capsule, versioned_name)) {
        const dl_versioned *managed = PyCapsule_GetPointer(capsule, versioned_name);
        if (managed->major != 1)
            return PyErr_Format(PyExc_BufferError, "DLPack version %u is not supported",
                                managed->major);
        tensor = &managed->tensor;
        read_only = managed->flags & DL_READ_ONLY;
    } else if (PyCapsule_IsValid(capsule, plain_name)) {
        tensor = &((const dl_plain *)PyCapsule_GetPointer(capsule, plain_name))->tensor;
    } else {
        return PyErr_Format(PyExc_BufferError, "%R is no DLPack capsule, or was used already",
                            capsule);
    }
    return Py_BuildValue("(ii)(iii)NNKN", tensor->device_type, tensor->device_index, tensor->kind,
                         tensor->bits, tensor->lanes, bridge_dims(tensor->rank, tensor->shape),
                         tensor->strides ? bridge_dims(tensor->rank, tensor->strides)
                                         : Py_NewRef(Py_None),
                         (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                         PyBool_FromLong(read_only));
}

/* An export owns a view of the storage and no Python object, so any thread may delete it. */
static void delete_plain(dl_plain *managed) {
    tb_tensor_free(managed->context);
    free(managed);
}

static void delete_versioned(dl_versioned *managed) {
    tb_tensor_free(managed->context);
    free(managed);
}

/* A consumer renames the capsule when it takes the tensor over. */
static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, versioned_name))
        delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
    else if (PyCapsule_IsValid(capsule, plain_name))
        delete_plain(PyCapsule_GetPointer(capsule, plain_name));
}

PyObject *bridge_make_capsule(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *handle = NULL;
    dl_tensor tensor = {0};
    int versioned = 0, read_only = 0;
    if (!PyArg_ParseTuple(args, "O!(ii)(bbH)pp", &PyLong_Type, &handle, &tensor.device_type,
                          &tensor.device_index, &tensor.kind, &tensor.bits, &tensor.lanes,
                          &versioned, &read_only))
        return NULL;
    const tb_tensor *source = PyLong_AsVoidPtr(handle);
    tb_tensor *view = NULL;
    if (tb_tensor_view(source, tb_tensor_rank(source), tb_tensor_shape(source),
                       tb_tensor_strides(source), 0, &view) != TB_OK)
        return PyErr_Format(PyExc_BufferError, "%s", tb_last_error());
    tensor.data = tb_tensor_data(view);
    tensor.rank = tb_tensor_rank(view);
    tensor.shape = tb_tensor_shape(view);
    tensor.strides = tb_tensor_strides(view);

    void *managed = malloc(versioned ? sizeof(dl_versioned) : sizeof(dl_plain));
    if (!managed) {
        tb_tensor_free(view);
        return PyErr_NoMemory();
    }
    if (versioned)
        *(dl_versioned *)managed = (dl_versioned){.major = 1,
                                                  .context = view,
                                                  .deleter = delete_versioned,
                                                  .flags = read_only ? DL_READ_ONLY : 0,
                                                  .tensor = tensor};
    else
        *(dl_plain *)managed = (dl_plain){tensor, view, delete_plain};
    PyObject *capsule =
        PyCapsule_New(managed, versioned ? versioned_name : plain_name, destroy_capsule);
    if (!capsule) {
        tb_tensor_free(view);
        free(managed);
    }
    return capsule;
}
