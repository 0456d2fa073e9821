/* Calls that notice a stop (signal(7)), made between spells of work. Each that does prints CUT. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { LARGE = 1 << 20 };
static const struct timespec moment = {0, 1000000};
static char bytes[16 * LARGE];
static int poller, silent[2], stream[2], tube[2];
static aio_context_t requests;
static sem_t never;

static void check(int whole, const char *call) {
    if (!whole) dprintf(1, "CUT %s: %m\n", call);
}

static void *drain(void *descriptor) {
    char some[1 << 16];
    while (read(*(int *)descriptor, some, sizeof some) > 0) {
    }
    return NULL;
}

void prepare(void) {
    struct timeval limit = {0, 1000};
    pthread_t reader;
    poller = epoll_create1(0);
    sem_init(&never, 0, 0);
    syscall(SYS_io_setup, 1, &requests);
    socketpair(AF_UNIX, SOCK_STREAM, 0, silent);
    setsockopt(silent[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    socketpair(AF_UNIX, SOCK_STREAM, 0, stream);
    check(pipe(tube) == 0, "pipe");
    pthread_create(&reader, NULL, drain, stream);
    pthread_create(&reader, NULL, drain, tube);
}

void compute(long microseconds) {
    struct timespec began, now;
    clock_gettime(CLOCK_MONOTONIC, &began);
    do {
        for (volatile int i = 0; i < 2000; i++) {
        }
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while ((now.tv_sec - began.tv_sec) * 1000000 + (now.tv_nsec - began.tv_nsec) / 1000 <
             microseconds);
}

void network(void) {
    struct epoll_event event;
    check(epoll_wait(poller, &event, 1, 1) == 0, "epoll_wait");
    check(send(stream[1], bytes, LARGE, 0) == LARGE, "send");
    check(recv(silent[0], &event, 1, 0) < 0 && errno == EAGAIN, "recv");
}

void others(void) {
    sigset_t none;
    struct io_event event;
    sigemptyset(&none);
    check(sigtimedwait(&none, NULL, &moment) < 0 && errno == EAGAIN, "sigtimedwait");
    check(syscall(SYS_io_getevents, requests, 1, 1, &event, &moment) == 0 || errno != EINTR,
          "io_getevents");
    check(write(tube[1], bytes, LARGE) == LARGE, "write");
}

/* Seen in a call that would not notice, it is soon in one that would. */
void after_harmless_calls(void) {
    struct timespec soon;
    struct epoll_event event;
    clock_gettime(CLOCK_REALTIME, &soon);
    soon.tv_nsec = soon.tv_nsec < 999000000 ? soon.tv_nsec + 100000 : soon.tv_nsec;
    sem_timedwait(&never, &soon);
    check(epoll_wait(poller, &event, 1, 1) == 0, "epoll_wait after a futex");
    usleep(100);
    poll(NULL, 0, 1);
    check(epoll_wait(poller, &event, 1, 1) == 0, "epoll_wait after poll");
}

/* It runs in the kernel, and never blocks. */
void long_call(void) { check(getrandom(bytes, sizeof bytes, 0) == sizeof bytes, "getrandom"); }

void repeat(void (*calls)(void), long microseconds) {
    for (;; compute(microseconds)) calls();
}

void yield_for_ever(void) {
    for (;;) sched_yield();
}

/* Stands in for the driver's function, in a copy of this library that bears the driver's name. */
void cuCtxSynchronize(void) { yield_for_ever(); }

/* Nothing that it calls saves the frame pointer, so /proc gives too little to unwind it. */
void tick(void) {
    for (volatile char room[300];; room[0]++) syscall(SYS_nanosleep, &moment, NULL);
}
