/* A graph that the caller captures from a stream uses our memory and kernels for as long as it
 * lives, so it holds a reference to each. */
#ifndef TOMBAC_DEVICE_CAPTURE_H
#define TOMBAC_DEVICE_CAPTURE_H

#include "device/driver.h"

/* Hands one reference to the graph. If that fails, the reference is kept for ever. */
void tbi_capture_hold(tb_stream *stream, void (*release)(void *object), void *object);
/* Releases what graphs that are gone held. The caller holds no lock. */
void tbi_capture_collect(void);

#endif
