/* .tombac files that were cut off or changed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "support/folder.h"
#include "support/tensors.h"
#include "support/version_1.h"

static tb_status load_bytes(const char *bytes, size_t size, tb_model **model) {
    remove("changed.tombac");
    FILE *file = fopen("changed.tombac", "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    tb_options options = on_cpu(0);
    return tb_load("changed.tombac", &options, model);
}

static void damage_is_named(void **state) {
    (void)state;
    size_t size;
    char *bytes = bytes_of_file(VERSION_1, &size);
    tb_model *model;
    for (size_t cut = 8; cut < size; cut += cut / 2)
        assert_refused(load_bytes(bytes, cut, &model), TB_ERROR_FORMAT, "cut off");
    assert_refused(load_bytes(bytes, size + 1, &model), TB_ERROR_FORMAT, "too long");
    for (size_t at = 24; at < size; at += at < size - 40 ? 23 : 1) {
        bytes[at] ^= 4;
        assert_refused(load_bytes(bytes, size, &model), TB_ERROR_FORMAT,
                       "changed.tombac: the file is damaged");
        bytes[at] ^= 4;
    }
    bytes[8] = 2;
    assert_refused(load_bytes(bytes, size, &model), TB_ERROR_UNSUPPORTED, "format version 2");
    assert_null(model);
    free(bytes);
}

static void change_bytes_of(const char *path, int rank, const int64_t *shape) {
    size_t size;
    char *bytes = bytes_of_file(path, &size);
    unsigned short seed[3] = {1, 2, (unsigned short)test_setting("TOMBAC_TEST_SEED", 3)};
    int refused = 0, ran = 0;
    for (int64_t round = test_setting("TOMBAC_TEST_ROUNDS", 600); round > 0; round--) {
        size_t body = size - sizeof(tbi_hash), at = 24 + (size_t)nrand48(seed) % (body - 24);
        char old = bytes[at];
        bytes[at] = (char)(round % 2 ? old ^ 1 << nrand48(seed) % 7 : nrand48(seed) % 6);
        tbi_hash chunk = tbi_hash_bytes(bytes, body), sum = tbi_hash_bytes(&chunk, sizeof chunk);
        memcpy(bytes + body, &sum, sizeof sum);
        tb_model *model;
        tb_status status = load_bytes(bytes, size, &model);
        bytes[at] = old;
        if (status != TB_OK) {
            assert_true(status == TB_ERROR_FORMAT || status == TB_ERROR_UNSUPPORTED);
            refused++;
            continue;
        }
        tb_tensor *x = ramp(NULL, TB_F32, 0.03, 0.04, rank, shape), *y[MOST_OUTPUTS] = {NULL};
        status = tb_run(model, 1, &x, tb_model_output_count(model), y, NULL);
        assert_true(status == TB_OK || status == TB_ERROR_DATA || status == TB_ERROR_ARGUMENT);
        ran += status == TB_OK;
        free_tensors(MOST_OUTPUTS, y);
        tb_tensor_free(x);
        tb_model_free(model);
    }
    assert_true(refused > 0 && ran > 0);
    free(bytes);
}

/* The checksum only tells of accidents, so what lies behind it is checked too. */
static void nonsense_with_a_right_checksum_is_refused_or_runs(void **state) {
    (void)state;
    change_bytes_of(VERSION_1, TB_DIMS(1, 2, 3, 4));
    change_bytes_of(VERSION_1_VARIANTS, TB_DIMS(3, 20));
}

/* A branch within a loop. Its condition and its number of trips both end it, whatever one byte
 * says.
 */
static void nonsense_in_bodies_is_refused_or_runs(void **state) {
    (void)state;
    tb_graph *g = tb_graph_create();
    const tb_value x = tb_input(g, "x", TB_F32, TB_DIMS(3, 4));
    const tb_value trip = tb_loop_begin(g, tb_int(g, 3), TB_NO_VALUE);
    const tb_value sum = tb_loop_carry(g, tb_take(g, x, tb_int(g, 0), 0));
    const tb_value top = tb_reduce(g, TB_MAX, sum, 0, NULL, false);
    tb_if_begin(g, tb_binary(g, TB_GT, top, tb_float(g, 0.2)));
    tb_if_else(g, 1, &sum);
    tb_if_end(g, 1, (tb_value[]){tb_add(g, sum, tb_take(g, x, trip, 0), TB_NO_VALUE)});
    tb_loop_end(g, tb_binary(g, TB_LT, tb_add(g, top, trip, TB_NO_VALUE), tb_float(g, 9)), 2,
                (tb_value[]){tb_result(g, 0), top});
    tb_output(g, "y", tb_result(g, 1));
    tb_model *model = compile_graph(g, on_cpu(1));
    test_assert_ok(tb_model_save(model, "bodies.tombac"));
    tb_model_free(model);
    change_bytes_of("bodies.tombac", TB_DIMS(3, 4));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damage_is_named),
        cmocka_unit_test(nonsense_with_a_right_checksum_is_refused_or_runs),
        cmocka_unit_test(nonsense_in_bodies_is_refused_or_runs),
    };
    enter_scratch_folder();
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    leave_scratch_folder();
    return failed;
}
