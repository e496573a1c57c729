/* The clock, and the time by which the calling thread's call is to give up (tb_options.timeout).
 *
 * Long work asks tbi_is_overdue and simply stops. A deadline that has passed stays so, and whoever
 * would keep or return the results of such work first tries tbi_deadline_status. */
#ifndef TOMBAC_BASE_DEADLINE_H
#define TOMBAC_BASE_DEADLINE_H

#include "tombac/base.h"

/* Since some moment in the past. */
int64_t tbi_nanoseconds(void);

typedef struct tbi_deadline {
    double timeout; /* in seconds; zero if there is no deadline */
    int64_t start;
} tbi_deadline;

/* A thread that helps another sets its own to a copy. */
extern _Thread_local tbi_deadline tbi_thread_deadline;

static inline bool tbi_has_passed(const tbi_deadline *deadline) {
    return deadline->timeout > 0 &&
           1e-9 * (double)(tbi_nanoseconds() - deadline->start) > deadline->timeout;
}

static inline bool tbi_is_overdue(void) {
    return tbi_has_passed(&tbi_thread_deadline);
}

/* TB_OK, or TB_ERROR_TIMEOUT with the message set. */
tb_status tbi_deadline_status(void);

/* Starts the clock, unless an outer call's is running. The result is for tbi_deadline_end. */
bool tbi_deadline_begin(double timeout);
/* Returns `status`. An error after the deadline may stem from work that stopped half way, so it
 * becomes TB_ERROR_TIMEOUT. */
tb_status tbi_deadline_end(bool began, tb_status status);

#endif
