/* A program's launches as one recording. There is one for each workspace that has run it, so the
 * addresses of scratch seldom change, and whoever holds the workspace has the recording too. */
#ifndef TOMBAC_RUNTIME_REPLAY_H
#define TOMBAC_RUNTIME_REPLAY_H

#include "runtime/step.h"

/* Queues every step on the workspace's stream. */
tb_status tbi_replay_queue(tbi_program *program, const tbi_workspace *workspace,
                           const tbi_binding *binding);
void tbi_replays_free(tbi_program *program);

#endif
