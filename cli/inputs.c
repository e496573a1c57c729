/* A model's inputs, from files or made up. */
#include <stdlib.h>
#include <string.h>

#include "files.h"
#include "job.h"
#include "picture.h"
#include "terminal.h"

static tb_tensor *read_input(const job *j, int index, const char *path) {
    size_t size;
    char *start = read_file(path, 16, &size);
    bool picture = is_picture(start, size), array = size >= 6 && memcmp(start, "\x93NUMPY", 6) == 0;
    const char *other = other_picture_format(start, size);
    free(start);
    if (picture)
        return load_picture(path, &j->input_ports[index], &j->shapes[index], &j->options->picture);
    if (other)
        fail("%s: it is a %s picture; save it as JPEG or PNG", path, other);
    tb_tensor *tensor;
    if (tb_tensor_load(path, &tensor) != TB_OK)
        fail("%s%s", tb_last_error(), array ? "" : " (an input is a .npy, JPEG or PNG file)");
    return tensor;
}

static uint64_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 32;
}

/* Floats lie in (-1, 1). Other types get 0 or 1, which are valid as indices and as masks. */
static tb_tensor *random_input(const job *j, int index) {
    tb_dtype dtype = j->input_ports[index].dtype;
    tb_tensor *tensor;
    check(
        tb_tensor_create(NULL, dtype, j->shapes[index].rank, j->shapes[index].dims, NULL, &tensor),
        j->options->model);
    size_t size = tb_dtype_size(dtype);
    char *element = tb_tensor_host_data(tensor);
    for (int64_t i = tb_tensor_count(tensor); i > 0; i--, element += size) {
        uint64_t bits = random_bits();
        double wide = (double)bits / 2147483648.0 - 1;
        float narrow[2] = {(float)wide, 0};
        uint64_t other = dtype == TB_F16    ? (bits & 0x8fff) + 0x2c00
                         : dtype == TB_BF16 ? (bits & 0x81ff) + 0x3d80
                                            : bits >> 31;
        bool is_narrow = dtype == TB_F32 || dtype == TB_C64;
        memcpy(element,
               dtype == TB_F64 ? (void *)&wide
               : is_narrow     ? (void *)narrow
                               : &other,
               size);
    }
    return tensor;
}

static void move_to_device(const job *j, tb_tensor **tensor) {
    if (tb_tensor_device(*tensor) == j->device)
        return;
    tb_tensor *host = *tensor;
    check(tb_tensor_create(j->device, tb_tensor_dtype(host), tb_tensor_rank(host),
                           tb_tensor_shape(host), tb_tensor_host_data(host), tensor),
          j->options->model);
    tb_tensor_free(host);
}

/* The model judges a file against its own shape; this judges it against --shape. */
static void adopt_shape(job *j, int index, const char *path) {
    shape *s = &j->shapes[index], found = {.rank = tb_tensor_rank(j->inputs[index])};
    size_t bytes = (size_t)found.rank * sizeof *found.dims;
    memcpy(found.dims, tb_tensor_shape(j->inputs[index]), bytes);
    for (int w = 0; w < j->options->shapes.count; w++) {
        const char *value;
        if (find_input(j, "--shape", j->options->shapes.words[w], &value) == index &&
            (s->rank != found.rank || memcmp(s->dims, found.dims, bytes) != 0))
            fail("%s: its shape is not the %s that --shape gives", path, value);
    }
    *s = found;
}

void load_inputs(job *j, bool random) {
    for (int w = 0; w < j->options->inputs.count; w++) {
        const char *path;
        int i = find_input(j, "-i", j->options->inputs.words[w], &path);
        if (j->inputs[i])
            fail_usage("input '%s' is given twice", j->input_ports[i].name);
        j->inputs[i] = read_input(j, i, path);
        adopt_shape(j, i, path);
    }
    if (random)
        require_shapes(j);
    for (int i = 0; i < j->input_count; i++) {
        const char *name = j->input_ports[i].name;
        if (!j->inputs[i] && !random)
            fail_usage("input '%s' of %s is missing: give it with -i %s=FILE", name,
                       j->options->model, name);
        if (!j->inputs[i])
            j->inputs[i] = random_input(j, i);
        if (random)
            move_to_device(j, &j->inputs[i]);
    }
}
