/* Steps for kernels that have no anchor. */
#ifndef TOMBAC_CPU_LOOP_LOOP_H
#define TOMBAC_CPU_LOOP_LOOP_H

#include "cpu/step.h"

tb_status tbi_emit_elementwise(tbi_draft *draft);
tb_status tbi_emit_reduction(tbi_draft *draft);

#endif
