#include "gpu/cuda/hopper.h"

/* With one block a core, several consumers take over the producers' registers. */
static int raised_registers(int consumers, int blocks_a_core) {
    static const int raised[] = {[2] = 232, [3] = 152, [4] = 112};
    return blocks_a_core > 1 ? 0 : raised[consumers];
}

int tbi_hopper_threads(int consumers, int blocks_a_core) {
    return 128 * consumers + (raised_registers(consumers, blocks_a_core) ? 128 : 64);
}

static int starting_registers(int consumers, int blocks_a_core) {
    int64_t warps = (int64_t)tbi_hopper_threads(consumers, blocks_a_core) / 32 * blocks_a_core;
    return (int)tbi_min(248, 512 / tbi_ceil_div(warps, 4) / 8 * 8);
}

int tbi_hopper_registers(int consumers, int blocks_a_core) {
    int raised = raised_registers(consumers, blocks_a_core);
    return raised ? raised : starting_registers(consumers, blocks_a_core);
}

bool tbi_hopper_can_multiply(int consumers, int blocks_a_core, int64_t columns) {
    return columns / 2 + 30 <= starting_registers(consumers, blocks_a_core);
}

void tbi_add_hopper(tbi_gpu_source *s, int consumers, int blocks_a_core) {
    TBI_GPU_DEFINE(s, {"THREADS", tbi_hopper_threads(consumers, blocks_a_core)},
                   {"CONSUMER_REGISTERS", raised_registers(consumers, blocks_a_core)},
                   {"PRODUCER_REGISTERS", consumers < 4 ? 40 : 32});
    tbi_gpu_include(s, "cuda/hopper.cuh");
}

/* X(0) X(1) ... X(129), as one string. */
/* clang-format off */
#define TEN(X, tens) \
    X(tens##0) X(tens##1) X(tens##2) X(tens##3) X(tens##4) \
    X(tens##5) X(tens##6) X(tens##7) X(tens##8) X(tens##9)
#define EACH_REGISTER(X) \
    TEN(X, ) TEN(X, 1) TEN(X, 2) TEN(X, 3) TEN(X, 4) TEN(X, 5) TEN(X, 6) \
    TEN(X, 7) TEN(X, 8) TEN(X, 9) TEN(X, 10) TEN(X, 11) TEN(X, 12)
/* clang-format on */
#define OPERAND(i) "%" #i ","
#define SUM(i) "SUM_REGISTER(d[" #i "]),"
static const char operands[] = EACH_REGISTER(OPERAND), sums[] = EACH_REGISTER(SUM);

/* The first `count` items of such a list. They grow with their numbers. */
static void add_list(tbi_text *text, const char *list, int count) {
    const int64_t first = strchr(list, ',') + 1 - list;
    tbi_text_add_bytes(
        text, list, (size_t)(count * first + tbi_max(count - 10, 0) + tbi_max(count - 100, 0) - 1));
}

static const char *ptx_type(tb_dtype dtype) {
    static const char *const names[TBI_DTYPE_COUNT] = {
        [TB_F32] = "tf32", [TB_I8] = "s8", [TB_F8_E4M3] = "e4m3", [TB_F8_E5M2] = "e5m2"};
    return names[dtype] ? names[dtype] : tb_dtype_name(dtype);
}

/* wgmma names each of its registers, so no template can spell it for every width. */
void tbi_define_multiply(tbi_gpu_source *s, tb_dtype left, tb_dtype right, int columns,
                         tbi_multiply_form form) {
    tbi_text *text = &s->body;
    const bool integer = tbi_is_integer(left);
    bool held = form != TBI_FROM_MEMORY;
    int count = columns / 2;
    if (left == TB_U8)
        tbi_text_add(
            text,
            "#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 4\n"
            "#error products of uint8 by int8 need NVRTC 12.4 or later on this GPU\n#endif\n");
    tbi_text_printf(text,
                    "DEVICE void group_multiply(sum (&d)[%d], %s, address b, int adds) {\n"
                    "    asm volatile(\"{\\n.reg .pred p;\\nsetp.ne.b32 p, %%%d, 0;\\n\"\n"
                    "        \"wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {",
                    count, held ? "const word (&a)[4]" : "address a", count, columns,
                    32 / (int)tb_dtype_size(left), integer ? "s32" : "f32", ptx_type(left),
                    ptx_type(right));
    add_list(text, operands, count);
    if (held)
        tbi_text_printf(text, "}, {%%%d,%%%d,%%%d,%%%d}", count + 2, count + 3, count + 4,
                        count + 5);
    else
        tbi_text_printf(text, "}, %%%d", count + 2);
    static const char *const transposes[] = {", 0, 0", ", 0", ", 1"};
    tbi_text_printf(text, ", %%%d, p%s%s;\\n}\"\n        :", count + 1, integer ? "" : ", 1, 1",
                    tbi_is_half(left) ? transposes[form] : "");
    tbi_text_add(text, " ");
    add_list(text, sums, count);
    tbi_text_printf(text, "\n        : \"r\"(adds), \"l\"(b), %s);\n}\n",
                    held ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])" : "\"l\"(a)");
}

tbi_tensor_map tbi_map_of_rows(tb_dtype dtype, int64_t width, int block_bytes, int64_t rows) {
    int size = (int)tb_dtype_size(dtype);
    return (tbi_tensor_map){.element_size = size,
                            .tf32 = dtype == TB_F32,
                            .rank = 1,
                            .dims = {(uint64_t)width},
                            .box = {(uint32_t)(block_bytes / size), (uint32_t)rows, 1, 1},
                            .swizzle = block_bytes};
}

void tbi_add_axis(tbi_tensor_map *map, int64_t size, int64_t pitch) {
    map->dims[map->rank] = (uint64_t)size;
    map->strides[map->rank++] = (uint64_t)(pitch * map->element_size);
}
