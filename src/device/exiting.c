#include "device/exiting.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int delays;
static _Thread_local int own_delays; /* a compiler may itself call exit */
static _Atomic(bool (*)(void)) queued_work_has_ended;
static atomic_bool paused, exiting, compilers_gone;
static _Atomic pthread_t exiting_thread;

void tbi_exit_await(bool (*has_ended)(void)) {
    queued_work_has_ended = has_ended;
}

static bool is_quiet(void) {
    bool (*has_ended)(void) = queued_work_has_ended;
    return delays == own_delays && (!has_ended || has_ended());
}

/* Not for ever, since a queue may wait for something that never comes. */
static void wait_until_quiet(void) {
    enum { MOST_MILLISECONDS = 30000 };
    for (int i = 0; i < MOST_MILLISECONDS && !is_quiet(); i++)
        usleep(1000);
}

/* The program's own exit handlers may still use the devices. */
static void stop_other_threads(void) {
    exiting_thread = pthread_self();
    if (!atomic_exchange(&exiting, true))
        wait_until_quiet();
}

static void stop_compiles(void) {
    stop_other_threads();
    compilers_gone = true;
}

/* The handler that was added last runs first, and a compiler adds its own as it first needs each of
 * its parts. So ours is added again, ever more seldom. */
static void get_ahead(tbi_exit_work work) {
    static _Atomic uint64_t counts[2];
    uint64_t count = ++counts[work];
    if (count <= 64 || (count & (count - 1)) == 0)
        atexit(work == TBI_EXIT_COMPILE ? stop_compiles : stop_other_threads);
}

tb_status tbi_exit_delay(tbi_exit_work work, pthread_t caller) {
    for (delays++; paused; delays++) {
        delays--;
        usleep(1000);
    }
    bool gone = work == TBI_EXIT_COMPILE && compilers_gone;
    if (exiting && (gone || !pthread_equal(caller, exiting_thread))) {
        delays--;
        return tbi_fail(TB_ERROR_UNAVAILABLE, "the process is exiting");
    }
    own_delays++;
    return TB_OK;
}

void tbi_exit_allow(tbi_exit_work work) {
    get_ahead(work);
    own_delays--;
    delays--;
}

static void forget_other_threads(void) {
    delays = own_delays;
    paused = false;
}

#ifdef __GLIBC__
/* What C++ registers the destructor of a thread_local with. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
int __cxa_thread_atexit_impl(void (*destroy)(void *), void *object, void *in_library);

/* exit destroys its thread's variables before it runs any handler, even one that a compile in
 * progress has just added. The thread may also just be ending, so the pause does not last. */
static void before_handlers(void *unused) {
    (void)unused;
    paused = true;
    wait_until_quiet();
    atexit(stop_other_threads);
    paused = false;
}

/* Only the thread that loads the library is watched, since each would pause the rest as it ends. */
__attribute__((constructor)) static void watch_this_thread(void) {
    __cxa_thread_atexit_impl(before_handlers, NULL, &delays);
}
#endif

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_other_threads);
}
