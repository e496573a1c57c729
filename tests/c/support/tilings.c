#include "tilings.h"

#include <stdio.h>
#include <stdlib.h>

int tiling_count(void) {
    int count = 1;
    for (int i = 0; test_device(i); i++) {
        tb_device_info info = {.size = sizeof info};
        test_assert_ok(tb_device_get_info(test_device(i), &info));
        if (info.kind == TB_DEVICE_CUDA)
            count =
                (int)test_setting("TOMBAC_TEST_TILINGS", test_device_runs(test_device(i)) ? 8 : 2);
    }
    return count;
}

int case_count(int all) {
    return tiling_count() > 1 ? all : 1;
}

test_case *case_tiled(const char *kind, int index, int tiling, tb_dtype dtype) {
    char number[16];
    snprintf(number, sizeof number, "%d", tiling);
    setenv("TOMBAC_TILING", number, 1);
    test_case *c = case_begin("%s %d in %s, tiling %d", kind, index, tb_dtype_name(dtype), tiling);
    c->options.precision = dtype == TB_F32 ? TB_PRECISION_TF32 : TB_PRECISION_DEFAULT;
    return c;
}
