/* Preloaded into every process of a watched job. It catches three things that cannot be seen from
 * outside in time: a fatal signal, a Python traceback, and a Python process's exit.
 *
 * Everything that can run in a signal handler, or in a child between fork and exec, uses system
 * calls alone. No descriptor stays open, and every wait has a limit. messages.py is the other end.
 */
#pragma once
#define _GNU_SOURCE
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

enum kind { CRASH = 1, RANK_EXIT = 2, EXIT = 3 }; /* The sender of an EXIT does not wait. */
enum { RING_BYTES = 128 << 10 };
static const int64_t MILLISECOND = 1000000, SECOND = 1000000000;

/* After an exit's come the arguments, the environment and the tracebacks. */
struct message {
    int32_t kind, tid, number, code; /* `number` is a signal or an exit status. */
    uint64_t address, program_counter;
    int64_t nanoseconds, born, traceback_at;
    int32_t pid, parent, session, forked, argument_bytes, environment_bytes;
};

struct tracebacks {
    _Atomic int64_t at;          /* When the latest burst of them began, */
    _Atomic uint64_t start, end; /* and where it lies, counting every byte ever put in the ring. */
    char ring[RING_BYTES];
};
extern EXPORT struct tracebacks rankle_tracebacks;
static struct tracebacks *const tracebacks = &rankle_tracebacks;

/* preload.c */
extern struct sockaddr_un watcher;
extern socklen_t watcher_size; /* Zero when there is no watcher, and then nothing is done. */
extern pid_t tracer, own_pid;
extern int is_python, is_fork;
extern int64_t born;
extern int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);
extern sighandler_t (*next_signal)(int, sighandler_t);
extern ssize_t (*next_write)(int, const void *, size_t);
extern int (*next_listen)(int, int);
void find_next(void);

/* preload_link.c */
int64_t now(clockid_t clock);
size_t read_file(const char *path, char *into, size_t room);
void tell(struct iovec *parts, size_t count, int hold_ms);

/* preload_signals.c */
extern atomic_int crashing_thread;
void watch_fatal_signals(void);

/* preload_tracebacks.c */
extern atomic_int traceback_fd;

/* preload_exits.c */
extern atomic_int may_be_rank;
void on_exiting(int status, void *unused);
