/* A compiler's own exit handlers free what another thread is still using. So exit waits for the
 * work that may be inside a compiler, and other threads begin no more. All is thread-safe. */
#ifndef TOMBAC_DEVICE_EXITING_H
#define TOMBAC_DEVICE_EXITING_H

#include <pthread.h>

#include "base/error.h"

typedef enum tbi_exit_work { TBI_EXIT_COMPILE, TBI_EXIT_DRIVER_CALL } tbi_exit_work;

/* Begins work on behalf of the thread `caller`, or fails if the process is exiting. After success,
 * call tbi_exit_allow. The pairs do not nest. */
tb_status tbi_exit_delay(tbi_exit_work work, pthread_t caller);
void tbi_exit_allow(tbi_exit_work work);

/* Exit also waits until `has_ended`, which must not block, says so of the work that was queued. */
void tbi_exit_await(bool (*has_ended)(void));

#endif
