/* Child processes, for tests of what ends or forks a process. */
#ifndef TOMBAC_TESTS_CHILD_H
#define TOMBAC_TESTS_CHILD_H

#include <sys/types.h>

/* As fork. A child that hangs is ended by an alarm. */
pid_t start_child(void);
void assert_succeeds(pid_t child);

#endif
