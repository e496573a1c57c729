#include "device/cuda/cuda.h"

static unsigned element_type(const tbi_tensor_map *map) {
    if (map->tf32)
        return TBI_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    switch (map->element_size) {
    case 1: return TBI_CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return TBI_CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return TBI_CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return TBI_CU_TENSOR_MAP_DATA_TYPE_UINT64;
    }
}

static unsigned swizzle_mode(const tbi_tensor_map *map) {
    switch (map->swizzle) {
    case 32: return TBI_CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return TBI_CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return TBI_CU_TENSOR_MAP_SWIZZLE_128B;
    default: return TBI_CU_TENSOR_MAP_SWIZZLE_NONE;
    }
}

/* Drivers up to CUDA 13.1 set a bit that can make the copy of a tensor under 128 KiB fault. */
static void mend_small_tensor(const tb_device *device, const tbi_tensor_map *map,
                              tbi_cu_tensor_map *encoded) {
    uint64_t bytes = map->dims[0] * (uint64_t)map->element_size;
    for (int i = 1; i < map->rank; i++)
        bytes += (map->dims[i] - 1) * map->strides[i];
    if (bytes < 128 << 10 && !tb_device_driver_at_least(device, 13, 2))
        encoded->opaque[1] &= ~((uint64_t)1 << 21);
}

tb_status tbi_cuda_encode_map(const tb_device *device, const tbi_arg *arg,
                              tbi_cu_tensor_map *encoded) {
    const tbi_tensor_map *map = arg->map;
    void *address = (char *)arg->address.base + arg->address.offset;
    uint32_t steps[5], rank = (uint32_t)map->rank;
    for (int i = 0; i < 5; i++)
        steps[i] = tbi_extent(map->steps[i]);
    tb_status status =
        map->im2col
            ? TBI_CU(cuTensorMapEncodeIm2col, encoded, element_type(map), rank, address, map->dims,
                     map->strides + 1, map->lower, map->upper, map->box[0], map->box[1], steps,
                     TBI_CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode(map),
                     TBI_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, TBI_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
            : TBI_CU(cuTensorMapEncodeTiled, encoded, element_type(map), rank, address, map->dims,
                     map->strides + 1, map->box, steps, TBI_CU_TENSOR_MAP_INTERLEAVE_NONE,
                     swizzle_mode(map), TBI_CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     TBI_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != TB_OK)
        return tbi_context(status, "a tensor map at %p of dims %s, strides %s and box %u x %u",
                           address, tbi_dims_text(rank, (const int64_t *)map->dims).text,
                           tbi_dims_text(rank, (const int64_t *)map->strides).text, map->box[0],
                           map->box[1]);
    mend_small_tensor(device, map, encoded);
    return TB_OK;
}
