/* tombac compiles tensor graphs into fused kernels and runs them. This header is the whole API,
 * but for the library of text.h. */
#ifndef TOMBAC_TOMBAC_H
#define TOMBAC_TOMBAC_H

#include "tombac/base.h"
#include "tombac/call.h"
#include "tombac/control.h"
#include "tombac/conv.h"
#include "tombac/device.h"
#include "tombac/generate.h"
#include "tombac/graph.h"
#include "tombac/model.h"
#include "tombac/ops.h"
#include "tombac/recurrent.h"
#include "tombac/state.h"
#include "tombac/tensor.h"

#endif
