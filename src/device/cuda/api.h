/* The part of CUDA's driver API that tombac uses. Its enums are `unsigned` here. */
#ifndef TOMBAC_DEVICE_CUDA_API_H
#define TOMBAC_DEVICE_CUDA_API_H

#include "device/library.h"

typedef unsigned tbi_cu_result;
typedef unsigned long long tbi_cu_address;
typedef struct CUctx_st *tbi_cu_context;
typedef struct CUstream_st *tbi_cu_stream;
typedef struct CUevent_st *tbi_cu_event;
typedef struct CUmod_st *tbi_cu_module;
typedef struct CUfunc_st *tbi_cu_function;
typedef struct CUgraph_st *tbi_cu_graph;
typedef struct CUgraphNode_st *tbi_cu_node;
typedef struct CUgraphExec_st *tbi_cu_exec;
typedef struct CUuserObject_st *tbi_cu_object;

typedef union tbi_cu_attribute_value {
    char pad[64];
    uint64_t alignment;
    int cooperative;
    int programmaticStreamSerializationAllowed;
    struct {
        unsigned x, y, z;
    } clusterDim;
} tbi_cu_attribute_value;

typedef struct tbi_cu_attribute {
    unsigned id;
    tbi_cu_attribute_value value;
} tbi_cu_attribute;

typedef struct tbi_cu_launch {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    tbi_cu_stream hStream;
    tbi_cu_attribute *attrs;
    unsigned numAttrs;
} tbi_cu_launch;

typedef struct tbi_cu_kernel_node {
    tbi_cu_function func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    void *kern;
    tbi_cu_context ctx;
} tbi_cu_kernel_node;

typedef struct tbi_cu_edge {
    unsigned char from_port, to_port, type, reserved[5];
} tbi_cu_edge;

typedef struct tbi_cu_copy_2d {
    size_t srcXInBytes, srcY;
    unsigned srcMemoryType;
    const void *srcHost;
    tbi_cu_address srcDevice;
    void *srcArray;
    size_t srcPitch, dstXInBytes, dstY;
    unsigned dstMemoryType;
    void *dstHost;
    tbi_cu_address dstDevice;
    void *dstArray;
    size_t dstPitch, WidthInBytes, Height;
} tbi_cu_copy_2d;

typedef struct tbi_cu_tensor_map {
    _Alignas(128) uint64_t opaque[16];
} tbi_cu_tensor_map;

/* clang-format off */
#define TBI_CUDA_CONSTANTS(X) \
    X(CUDA_SUCCESS, 0) \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(CUDA_ERROR_DEINITIALIZED, 4) \
    X(CUDA_ERROR_NO_DEVICE, 100) \
    X(CUDA_ERROR_NOT_READY, 600) \
    X(CU_MEMORYTYPE_HOST, 1) \
    X(CU_MEMORYTYPE_UNIFIED, 4) \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906) \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 20) \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
    X(CU_COMPUTEMODE_PROHIBITED, 2) \
    X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3) \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2) \
    X(CU_STREAM_NON_BLOCKING, 1) \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1) \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1) \
    X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1) \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 14) \
    X(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 2) \
    X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4) \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
    X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1) \
    X(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT64, 4) \
    X(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11) \
    X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0) \
    X(CU_TENSOR_MAP_SWIZZLE_NONE, 0) \
    X(CU_TENSOR_MAP_SWIZZLE_32B, 1) \
    X(CU_TENSOR_MAP_SWIZZLE_64B, 2) \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3) \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2) \
    X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

/* Every driver for CUDA 12.0 or later has these. */
#define TBI_CUDA_CALLS(X) \
    X(tbi_cu_result, cuDriverGetVersion, (int *)) \
    X(tbi_cu_result, cuInit, (unsigned)) \
    X(tbi_cu_result, cuGetErrorName, (tbi_cu_result, const char **)) \
    X(tbi_cu_result, cuGetErrorString, (tbi_cu_result, const char **)) \
    X(tbi_cu_result, cuDeviceGetCount, (int *)) \
    X(tbi_cu_result, cuDeviceGet, (int *, int)) \
    X(tbi_cu_result, cuDeviceGetName, (char *, int, int)) \
    X(tbi_cu_result, cuDeviceGetAttribute, (int *, unsigned, int)) \
    X(tbi_cu_result, cuDeviceTotalMem_v2, (size_t *, int)) \
    X(tbi_cu_result, cuDevicePrimaryCtxRetain, (tbi_cu_context *, int)) \
    X(tbi_cu_result, cuCtxGetCurrent, (tbi_cu_context *)) \
    X(tbi_cu_result, cuCtxPushCurrent_v2, (tbi_cu_context)) \
    X(tbi_cu_result, cuCtxPopCurrent_v2, (tbi_cu_context *)) \
    X(tbi_cu_result, cuThreadExchangeStreamCaptureMode, (unsigned *)) \
    X(tbi_cu_result, cuMemAlloc_v2, (tbi_cu_address *, size_t)) \
    X(tbi_cu_result, cuMemFree_v2, (tbi_cu_address)) \
    X(tbi_cu_result, cuMemHostAlloc, (void **, size_t, unsigned)) \
    X(tbi_cu_result, cuMemHostGetDevicePointer_v2, (tbi_cu_address *, void *, unsigned)) \
    X(tbi_cu_result, cuMemFreeHost, (void *)) \
    X(tbi_cu_result, cuPointerGetAttribute, (void *, unsigned, tbi_cu_address)) \
    X(tbi_cu_result, cuMemcpyHtoDAsync_v2, (tbi_cu_address, const void *, size_t, tbi_cu_stream)) \
    X(tbi_cu_result, cuMemcpyDtoHAsync_v2, (void *, tbi_cu_address, size_t, tbi_cu_stream)) \
    X(tbi_cu_result, cuMemcpyDtoDAsync_v2, \
      (tbi_cu_address, tbi_cu_address, size_t, tbi_cu_stream)) \
    X(tbi_cu_result, cuMemsetD8Async, (tbi_cu_address, unsigned char, size_t, tbi_cu_stream)) \
    X(tbi_cu_result, cuMemcpy2DAsync_v2, (const tbi_cu_copy_2d *, tbi_cu_stream)) \
    X(tbi_cu_result, cuStreamCreate, (tbi_cu_stream *, unsigned)) \
    X(tbi_cu_result, cuStreamDestroy_v2, (tbi_cu_stream)) \
    X(tbi_cu_result, cuStreamGetCtx, (tbi_cu_stream, tbi_cu_context *)) \
    X(tbi_cu_result, cuStreamSynchronize, (tbi_cu_stream)) \
    X(tbi_cu_result, cuStreamWaitEvent, (tbi_cu_stream, tbi_cu_event, unsigned)) \
    X(tbi_cu_result, cuStreamIsCapturing, (tbi_cu_stream, unsigned *)) \
    X(tbi_cu_result, cuStreamGetCaptureInfo_v2, \
      (tbi_cu_stream, unsigned *, uint64_t *, tbi_cu_graph *, const tbi_cu_node **, size_t *)) \
    X(tbi_cu_result, cuUserObjectCreate, \
      (tbi_cu_object *, void *, void (*)(void *), unsigned, unsigned)) \
    X(tbi_cu_result, cuGraphRetainUserObject, (tbi_cu_graph, tbi_cu_object, unsigned, unsigned)) \
    X(tbi_cu_result, cuEventCreate, (tbi_cu_event *, unsigned)) \
    X(tbi_cu_result, cuEventDestroy_v2, (tbi_cu_event)) \
    X(tbi_cu_result, cuEventRecord, (tbi_cu_event, tbi_cu_stream)) \
    X(tbi_cu_result, cuEventQuery, (tbi_cu_event)) \
    X(tbi_cu_result, cuEventSynchronize, (tbi_cu_event)) \
    X(tbi_cu_result, cuEventElapsedTime, (float *, tbi_cu_event, tbi_cu_event)) \
    X(tbi_cu_result, cuModuleLoadData, (tbi_cu_module *, const void *)) \
    X(tbi_cu_result, cuModuleUnload, (tbi_cu_module)) \
    X(tbi_cu_result, cuModuleGetFunction, (tbi_cu_function *, tbi_cu_module, const char *)) \
    X(tbi_cu_result, cuFuncGetAttribute, (int *, unsigned, tbi_cu_function)) \
    X(tbi_cu_result, cuFuncSetAttribute, (tbi_cu_function, unsigned, int)) \
    X(tbi_cu_result, cuLaunchKernelEx, (const tbi_cu_launch *, tbi_cu_function, void **, void **)) \
    X(tbi_cu_result, cuTensorMapEncodeTiled, \
      (tbi_cu_tensor_map *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, \
       const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned, unsigned)) \
    X(tbi_cu_result, cuTensorMapEncodeIm2col, \
      (tbi_cu_tensor_map *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, \
       const int *, const int *, uint32_t, uint32_t, const uint32_t *, unsigned, unsigned, \
       unsigned, unsigned)) \
    X(tbi_cu_result, cuGraphCreate, (tbi_cu_graph *, unsigned)) \
    X(tbi_cu_result, cuGraphDestroy, (tbi_cu_graph)) \
    X(tbi_cu_result, cuGraphAddKernelNode_v2, \
      (tbi_cu_node *, tbi_cu_graph, const tbi_cu_node *, size_t, const tbi_cu_kernel_node *)) \
    X(tbi_cu_result, cuGraphKernelNodeSetAttribute, \
      (tbi_cu_node, unsigned, const tbi_cu_attribute_value *)) \
    X(tbi_cu_result, cuGraphInstantiateWithFlags, \
      (tbi_cu_exec *, tbi_cu_graph, unsigned long long)) \
    X(tbi_cu_result, cuGraphExecKernelNodeSetParams_v2, \
      (tbi_cu_exec, tbi_cu_node, const tbi_cu_kernel_node *)) \
    X(tbi_cu_result, cuGraphLaunch, (tbi_cu_exec, tbi_cu_stream)) \
    X(tbi_cu_result, cuGraphExecDestroy, (tbi_cu_exec))

/* From 12.3 on. Without it, the kernels of a graph do not overlap. */
#define TBI_CUDA_EDGE_CALLS(X) \
    X(tbi_cu_result, cuGraphAddDependencies_v2, \
      (tbi_cu_graph, const tbi_cu_node *, const tbi_cu_node *, const tbi_cu_edge *, size_t))
/* clang-format on */

enum { TBI_CUDA_CONSTANTS(TBI_API_CONSTANT) };

/* Filled before any CUDA device exists. */
extern struct tbi_cuda_calls {
    TBI_CUDA_CALLS(TBI_API_POINTER)
    TBI_CUDA_EDGE_CALLS(TBI_API_POINTER)
} tbi_cu;

/* Loads and initialises the driver. `version` is 12040 for 12.4. */
tb_status tbi_cu_load(int *version);
tb_status tbi_cu_failure(tbi_cu_result result, const char *call);

static inline tb_status tbi_cu_check(tbi_cu_result result, const char *call) {
    return result == TBI_CUDA_SUCCESS ? TB_OK : tbi_cu_failure(result, call);
}

/* Makes a call and gives a tb_status. */
#define TBI_CU(call, ...) tbi_cu_check(tbi_cu.call(__VA_ARGS__), #call)

#endif
