#include "runtime/run/cuts.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/run/operand.h"

/* A result keeps its padded storage unless that wastes more than half, and more than this. */
enum { MOST_WASTED_BYTES = 16 << 10 };

/* Takes the port's sizes from `*next`. */
static tb_status cut(const tbi_program_port *port, const int64_t **next, tb_stream *stream,
                     tb_tensor **tensor) {
    tbi_shape shape = port->view.shape;
    for (int i = 0; i < shape.rank; i++) {
        const int64_t size = port->cut_axes >> i & 1 ? *(*next)++ : shape.dims[i];
        if (size < 0 || size > shape.dims[i])
            return tbi_fail(TB_ERROR_DATA, "an output's size is %" PRId64 ", not 0 to %" PRId64,
                            size, shape.dims[i]);
        shape.dims[i] = size;
    }
    tb_tensor *padded = *tensor;
    const int64_t used = tbi_shape_count(&shape), unused = tb_tensor_count(padded) - used;
    padded->view = tbi_view_dense(&shape);
    if (unused <= used || unused * (int64_t)tb_dtype_size(port->dtype) <= MOST_WASTED_BYTES)
        return TB_OK;
    tb_tensor *small;
    TBI_TRY(tbi_operand_create(padded->device, port->dtype, &shape, stream, &small));
    const tb_status status = tbi_tensor_fill(small, padded, stream);
    tb_tensor_free(padded);
    *tensor = small;
    return status;
}

tb_status tbi_run_and_cut(tbi_program *program, tbi_run run, tb_tensor **outputs) {
    const tbi_program_port *ports = &program->ports[program->input_count];
    const int count = program->output_count - 1;
    tb_tensor **all = calloc((size_t)count + 1, sizeof(tb_tensor *));
    if (!all)
        return tbi_out_of_memory();
    for (int i = 0; i < count; i++)
        all[i] = outputs[i];
    run.outputs = all;
    /* On the host, so that the run reads it back. */
    tb_status status =
        tbi_operand_create(NULL, TB_I64, &ports[count].view.shape, NULL, &all[count]);
    if (status == TB_OK)
        status = tbi_program_run(program, &run);
    const int64_t *next = status == TB_OK ? tb_tensor_host_data(all[count]) : NULL;
    for (int i = 0; i < count && status == TB_OK; i++)
        if (ports[i].cut_axes)
            status = cut(&ports[i], &next, run.stream, &outputs[i]);
    tb_tensor_free(all[count]);
    free(all);
    return status;
}
