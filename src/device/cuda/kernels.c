/* Loading cubins and launching them, one by one or as a CUDA graph. */
#include <stdlib.h>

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

static tb_status encode_map(const tb_device *device, const tbi_arg *arg,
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

static tb_status load_module(tbi_function *function, const void *code) {
    tbi_cu_module module;
    tbi_cu_function entry;
    TBI_TRY(TBI_CU(cuModuleLoadData, &module, code));
    tb_status status = TBI_CU(cuModuleGetFunction, &entry, module, function->name);
    if (status != TB_OK) {
        tbi_cu.cuModuleUnload(module);
        return status;
    }
    function->module = module;
    function->entry = entry;
    return TB_OK;
}

tb_status tbi_cuda_load(tbi_function *function, const void *code, size_t bytes) {
    (void)bytes;
    if (function->device->compile_only)
        return TB_OK;
    tbi_cu_scope scope = tbi_cu_enter(function->device, true);
    tb_status status = tbi_cu_leave(scope, load_module(function, code));
    return tbi_context(status, "loading kernel %s", function->name);
}

void tbi_cuda_unload(tbi_function *function) {
    tbi_cu_scope scope = tbi_cu_enter(function->device, true);
    tbi_cu.cuModuleUnload(function->module);
    tbi_cu_leave(scope, TB_OK);
}

/* A kernel has to ask for more than 48 KB of shared memory, or clusters of more than 8. */
static tb_status enlarge(tbi_function *function) {
    const tbi_properties *p = &function->device->properties;
    int fixed;
    TBI_TRY(TBI_CU(cuFuncGetAttribute, &fixed, TBI_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                   function->entry));
    TBI_TRY(TBI_CU(cuFuncSetAttribute, function->entry,
                   TBI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, p->max_shared - fixed));
    if (p->arch >= 90)
        TBI_TRY(TBI_CU(cuFuncSetAttribute, function->entry,
                       TBI_CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    atomic_store(&function->enlarged, true);
    return TB_OK;
}

/* A launch's arguments as CUDA takes them. Together they may not pass 4 KB. */
enum { MAX_TENSOR_MAPS = 16 };
typedef struct arguments {
    tbi_cu_tensor_map maps[MAX_TENSOR_MAPS];
    uint64_t values[TBI_MAX_ARGS];
    void *pointers[TBI_MAX_ARGS];
} arguments;

static tb_status prepare(const tbi_launch *launch, arguments *a) {
    tbi_function *function = launch->function;
    if ((launch->geometry.shared || launch->geometry.cluster > 8) &&
        !atomic_load(&function->enlarged))
        TBI_TRY(enlarge(function));
    for (int i = 0, maps = 0; i < launch->arg_count; i++) {
        const tbi_arg *arg = &launch->args[i];
        a->values[i] = arg->kind == TBI_ARG_VALUE ? arg->value : tbi_cu_address_of(arg->address);
        a->pointers[i] = &a->values[i];
        if (arg->kind != TBI_ARG_TENSOR_MAP)
            continue;
        if (maps == MAX_TENSOR_MAPS)
            return tbi_fail(TB_ERROR_UNSUPPORTED, "more than %d tensor maps", MAX_TENSOR_MAPS);
        TBI_TRY(encode_map(function->device, arg, &a->maps[maps]));
        a->pointers[i] = &a->maps[maps++];
    }
    return TB_OK;
}

static bool overlaps(const tbi_launch *launch) {
    return launch->geometry.overlaps && launch->function->device->properties.arch >= 90;
}

static tbi_cu_attribute cluster_of(const tbi_geometry *g) {
    return (tbi_cu_attribute){TBI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                              {.clusterDim = {g->cluster, 1, 1}}};
}

static const tbi_cu_attribute cooperative = {TBI_CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                             {.cooperative = 1}};

#define DIMENSIONS(g)                                                               \
    .gridDimX = tbi_extent((g)->grid[0]), .gridDimY = tbi_extent((g)->grid[1]),     \
    .gridDimZ = tbi_extent((g)->grid[2]), .blockDimX = tbi_extent((g)->block[0]),   \
    .blockDimY = tbi_extent((g)->block[1]), .blockDimZ = tbi_extent((g)->block[2]), \
    .sharedMemBytes = (g)->shared

static tb_status launch_one(tb_stream *stream, const tbi_launch *launch) {
    arguments a;
    TBI_TRY(prepare(launch, &a));
    const tbi_geometry *g = &launch->geometry;
    tbi_cu_attribute attributes[3];
    tbi_cu_launch config = {DIMENSIONS(g), .hStream = stream->native, .attrs = attributes};
    if (g->cluster)
        attributes[config.numAttrs++] = cluster_of(g);
    if (g->cooperative)
        attributes[config.numAttrs++] = cooperative;
    if (overlaps(launch))
        attributes[config.numAttrs++] =
            (tbi_cu_attribute){TBI_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               {.programmaticStreamSerializationAllowed = 1}};
    return TBI_CU(cuLaunchKernelEx, &config, launch->function->entry, a.pointers, NULL);
}

tb_status tbi_cuda_launch(tb_stream *stream, int count, const tbi_launch *launches) {
    tbi_cu_scope scope = tbi_cu_enter(stream->device, false);
    tb_status status = TB_OK;
    for (int i = 0; i < count && status == TB_OK; i++)
        status = tbi_launch_context(launch_one(stream, &launches[i]), &launches[i]);
    return tbi_cu_leave(scope, status);
}

/* Updates name the nodes of the graph, so it stays alive beside its executable form. */
typedef struct graph {
    tbi_cu_graph graph;
    tbi_cu_exec exec;
    tbi_cu_node nodes[];
} graph;

static tbi_cu_kernel_node node_of(const tbi_launch *launch, arguments *a) {
    return (tbi_cu_kernel_node){DIMENSIONS(&launch->geometry), .func = launch->function->entry,
                                .kernelParams = a->pointers};
}

static tb_status add_node(graph *g, int index, const tbi_launch *launch) {
    arguments a;
    TBI_TRY(prepare(launch, &a));
    tbi_cu_kernel_node params = node_of(launch, &a);
    tbi_cu_node *node = &g->nodes[index];
    bool early = index > 0 && overlaps(launch) && tbi_cu.cuGraphAddDependencies_v2;
    bool after = index > 0 && !early;
    TBI_TRY(
        TBI_CU(cuGraphAddKernelNode_v2, node, g->graph, after ? node - 1 : NULL, after, &params));
    if (launch->geometry.cluster) {
        tbi_cu_attribute cluster = cluster_of(&launch->geometry);
        TBI_TRY(TBI_CU(cuGraphKernelNodeSetAttribute, *node, cluster.id, &cluster.value));
    }
    if (launch->geometry.cooperative)
        TBI_TRY(TBI_CU(cuGraphKernelNodeSetAttribute, *node, cooperative.id, &cooperative.value));
    tbi_cu_edge edge = {.from_port = TBI_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                        .type = TBI_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    return early ? TBI_CU(cuGraphAddDependencies_v2, g->graph, node - 1, node, &edge, 1) : TB_OK;
}

static tb_status build_graph(graph *g, int count, const tbi_launch *launches) {
    TBI_TRY(TBI_CU(cuGraphCreate, &g->graph, 0));
    for (int i = 0; i < count; i++)
        TBI_TRY(tbi_launch_context(add_node(g, i, &launches[i]), &launches[i]));
    return TBI_CU(cuGraphInstantiateWithFlags, &g->exec, g->graph, 0);
}

tb_status tbi_cuda_record(tbi_recording *recording) {
    graph *g = calloc(1, sizeof *g + (size_t)recording->count * sizeof(tbi_cu_node));
    if (!g)
        return tbi_out_of_memory();
    recording->native = g;
    tbi_cu_scope scope = tbi_cu_enter(recording->device, true);
    return tbi_cu_leave(scope, build_graph(g, recording->count, recording->launches));
}

tb_status tbi_cuda_update(tbi_recording *recording, int index) {
    const graph *g = recording->native;
    const tbi_launch *launch = &recording->launches[index];
    tbi_cu_scope scope = tbi_cu_enter(recording->device, false);
    arguments a;
    tb_status status = prepare(launch, &a);
    tbi_cu_kernel_node params = node_of(launch, &a);
    if (status == TB_OK)
        status = TBI_CU(cuGraphExecKernelNodeSetParams_v2, g->exec, g->nodes[index], &params);
    return tbi_cu_leave(scope, tbi_launch_context(status, launch));
}

tb_status tbi_cuda_replay(tbi_recording *recording, tb_stream *stream) {
    const graph *g = recording->native;
    tbi_cu_scope scope = tbi_cu_enter(recording->device, false);
    return tbi_cu_leave(scope, TBI_CU(cuGraphLaunch, g->exec, stream->native));
}

void tbi_cuda_forget(tbi_recording *recording) {
    graph *g = recording->native;
    tbi_cu_scope scope = tbi_cu_enter(recording->device, true);
    if (g->exec)
        tbi_cu.cuGraphExecDestroy(g->exec);
    if (g->graph)
        tbi_cu.cuGraphDestroy(g->graph);
    tbi_cu_leave(scope, TB_OK);
    free(g);
}
