/* The files of format version 1 that tests/data keeps. */
#ifndef TOMBAC_TESTS_VERSION_1_H
#define TOMBAC_TESTS_VERSION_1_H

#include "tombac/graph.h"

/* Written once, by test_saved_models with TOMBAC_TEST_WRITE=PATH, from `version_1_graph`. */
#define VERSION_1 TEST_DATA "/version-1.tombac"
/* The same with TOMBAC_TEST_WRITE_VARIANTS=PATH, from its `build_rows`. */
#define VERSION_1_VARIANTS TEST_DATA "/version-1-variants.tombac"

enum { MOST_OUTPUTS = 128 };

/* Every op, dtype and attribute of version 1. */
tb_graph *version_1_graph(void);

#endif
