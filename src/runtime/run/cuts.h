/* Gives the outputs whose sizes depend on data their shapes (passes/cuts.h). */
#ifndef TOMBAC_RUNTIME_RUN_CUTS_H
#define TOMBAC_RUNTIME_RUN_CUTS_H

#include "runtime/run/run.h"

/* Runs a program that has cuts, and waits for their sizes. `outputs` lacks the list of those. The
 * tensors of the cuts are new ones of the bounds' shape, which this may replace by smaller ones. */
tb_status tbi_run_and_cut(tbi_program *program, tbi_run run, tb_tensor **outputs);

#endif
