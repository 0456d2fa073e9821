/* Native waits for a worker thread that calls back into Python. They hang if the GIL is kept. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

typedef void (*callback)(void);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t progress;
static atomic_int done;

static void *call_under_mutex(void *function) {
    pthread_mutex_lock(&mutex);
    sem_post(&progress);
    ((callback)function)();
    pthread_mutex_unlock(&mutex);
    return NULL;
}

static void *call_then_signal(void *function) {
    ((callback)function)();
    done = 1;
    sem_post(&progress);
    return NULL;
}

static pthread_t start(void *(*work)(void *), callback function) {
    pthread_t worker;
    done = 0;
    sem_init(&progress, 0, 0);
    pthread_create(&worker, NULL, work, (void *)function);
    return worker;
}

void contend_for_mutex(callback function) {
    pthread_t worker = start(call_under_mutex, function);
    sem_wait(&progress);
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    pthread_join(worker, NULL);
}

void wait_for_worker(callback function) {
    pthread_t worker = start(call_then_signal, function);
    sem_wait(&progress);
    pthread_join(worker, NULL);
}

void spin_for_worker(callback function) {
    pthread_t worker = start(call_then_signal, function);
    while (!done) {
    }
    pthread_join(worker, NULL);
}

unsigned long compute_for_ever(void) {
    for (volatile unsigned long value = 1;; value = value * 6364136223846793005ul + 1) {
    }
}

/* The parent of a vfork sleeps uninterruptibly until the child has gone. */
void sleep_uninterruptibly(void) {
    if (vfork() == 0) {
        sleep(3600);
        _exit(0);
    }
}

void poll_clock(int seconds) {
    for (time_t end = time(NULL) + seconds; time(NULL) < end;) {
        usleep(1000);
    }
}

/* Stands in for the CUDA runtime's, behind a kernel that takes so long. */
void cudaStreamSynchronize(int seconds) {
    sleep(seconds);
    done = 1; /* Or the call above would be a jump, and leave no frame. */
}
