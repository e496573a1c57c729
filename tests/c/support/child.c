#include "child.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

pid_t start_child(void) {
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would carry on with the tests */
        alarm(100);
    }
    return child;
}

void assert_succeeds(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}
