/* A library that guards its state across a fork, and a way into a sanitizer's own lock. */
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t pool = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_held, is_forking, handled;

static void pause_pool(void) {
    is_forking = 1;
    pthread_mutex_lock(&pool);
    handled++;
}

static void resume_pool(void) { pthread_mutex_unlock(&pool); }

static void reset_pool(void) {
    pause_pool();
    resume_pool();
}

void guard_before_fork(void) { pthread_atfork(pause_pool, resume_pool, resume_pool); }

void reset_after_fork(void) { pthread_atfork(NULL, NULL, reset_pool); }

void wait_until_held(void) {
    while (!is_held) usleep(1000);
}

/* Calls back with the pool locked: at once, or when a fork has begun. */
void work_in_pool(void (*callback)(void), int until_fork) {
    pthread_mutex_lock(&pool);
    is_held = 1;
    while (until_fork && !is_forking) usleep(1000);
    callback();
    pthread_mutex_unlock(&pool);
}

static void *do_nothing(void *unused) { return unused; }

void start_helper(void) {
    pthread_t helper;
    pthread_create(&helper, NULL, do_nothing, NULL);
    pthread_join(helper, NULL);
}

/* The runtime calls this for each report, with its list of threads locked. */
void __tsan_on_report(void *report) { start_helper(); }

void misuse_mutex(void) {
    static pthread_mutex_t never_locked = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_unlock(&never_locked);
}
