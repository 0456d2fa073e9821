/* Preloaded into every process of a watched job. It catches three things that cannot be seen from
 * outside in time: a fatal signal, a Python traceback, and a Python process's exit.
 *
 * Everything that can run in a signal handler, or in a child between fork and exec, uses system
 * calls alone. No descriptor stays open, and every wait has a limit. messages.py is the other end.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

enum kind { CRASH = 1, RANK_EXIT = 2, EXIT = 3 }; /* The sender of an EXIT does not wait. */
enum {
    CRASH_HOLD_MS = 15000,
    EXIT_HOLD_MS = 2000,
    HOLD_STEP_MS = 50,
    BRIEF_MS = 100, /* The watcher reads no fork that is as young as this. */
    SIGNAL_STACK_BYTES = 128 << 10,
    TRACEBACK_BYTES = 64 << 10,
    RING_BYTES = 128 << 10,
    TRACEBACK_HEADER_WITHIN = 128,
    ARGUMENT_BYTES = 4 << 10,
    VARIABLE_BYTES = 4 << 10,
    ENVIRONMENT_BYTES = 32 << 10,
};
static const int64_t MILLISECOND = 1000000, SECOND = 1000000000;

/* After an exit's come the arguments, the environment and the tracebacks. */
struct message {
    int32_t kind, tid, number, code; /* `number` is a signal or an exit status. */
    uint64_t address, program_counter;
    int64_t nanoseconds, born, traceback_at;
    int32_t pid, parent, session, forked, argument_bytes, environment_bytes;
};

static const int fatal_signals[] = {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL};

static struct sockaddr_un watcher = {.sun_family = AF_UNIX};
static socklen_t watcher_size; /* Zero when there is no watcher, and then nothing is done. */
static pid_t tracer, own_pid;
static int is_python, is_fork;
static int64_t born;
static atomic_int crashing_thread;

static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);
static sighandler_t (*next_signal)(int, sighandler_t);
static ssize_t (*next_write)(int, const void *, size_t);
static int (*next_listen)(int, int);

static void find_next(void) {
    next_sigaction = dlsym(RTLD_NEXT, "sigaction");
    next_signal = dlsym(RTLD_NEXT, "signal");
    next_write = dlsym(RTLD_NEXT, "write");
    next_listen = dlsym(RTLD_NEXT, "listen");
}

static int64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* Raw system calls, here and below, because libc's are points where a thread can be cancelled. */
static size_t read_file(const char *path, char *into, size_t room) {
    int file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return 0;
    }
    long size = syscall(SYS_read, file, into, room);
    syscall(SYS_close, file);
    return size < 0 ? 0 : size;
}

static int is_stopped(pid_t pid) {
    char path[32], stat[64], *start = path + sizeof path - sizeof "/stat";
    memcpy(start, "/stat", sizeof "/stat");
    for (; pid > 0; pid /= 10) {
        *--start = '0' + pid % 10;
    }
    start = memcpy(start - 6, "/proc/", 6);
    size_t size = read_file(start, stat, sizeof stat);
    const char *name_end = memrchr(stat, ')', size);
    return name_end && name_end + 2 < stat + size && (name_end[2] == 'T' || name_end[2] == 't');
}

/* Until the watcher hangs up, dies or is stopped. */
static void hold(int link, pid_t peer, int hold_ms) {
    struct pollfd hang_up = {.fd = link, .events = POLLIN};
    for (; hold_ms > 0 && !is_stopped(peer); hold_ms -= HOLD_STEP_MS) {
        struct timespec left = {0, HOLD_STEP_MS * MILLISECOND}; /* The kernel counts it down. */
        long ready;
        while ((ready = syscall(SYS_ppoll, &hang_up, 1, &left, NULL, 0)) < 0 && errno == EINTR) {
        }
        if (ready) {
            return;
        }
    }
}

/* Sends `parts`, of which the first is a message, and then waits for at most `hold_ms`. */
static void tell(struct iovec *parts, size_t count, int hold_ms) {
    int saved_errno = errno;
    struct message *message = parts[0].iov_base;
    message->tid = syscall(SYS_gettid);
    message->nanoseconds = now(CLOCK_REALTIME);
    int link = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = count};
    struct ucred peer;
    socklen_t peer_size = sizeof peer;
    /* Once the watcher is gone, anyone may take its address; they are told nothing. */
    if (link >= 0 && syscall(SYS_connect, link, &watcher, watcher_size) == 0 &&
        getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) == 0 &&
        (peer.pid == tracer || peer.uid == geteuid()) &&
        syscall(SYS_sendmsg, link, &packet, MSG_NOSIGNAL) > 0) {
        hold(link, peer.pid, hold_ms);
    }
    if (link >= 0) {
        syscall(SYS_close, link);
    }
    errno = saved_errno;
}

/* Fatal signals. This handler stands in for the default action and for nothing else, so it runs
 * only when the process is about to die, after faulthandler or any other handler has had its turn.
 * Programs that ask are told that the action is the default one. */

static void on_fatal_signal(int number, siginfo_t *info, void *context) {
    int thread = syscall(SYS_gettid), first = 0;
    if (atomic_compare_exchange_strong(&crashing_thread, &first, thread)) {
        mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
        struct message message = {.kind = CRASH, .number = number};
        /* A handler that chains to this one may have nothing to pass on. */
        if (info && context) {
            message.code = info->si_code;
            message.address = info->si_code > 0 ? (uintptr_t)info->si_addr : (uint64_t)info->si_pid;
#if defined(__x86_64__)
            message.program_counter = machine->gregs[REG_RIP];
#elif defined(__aarch64__)
            message.program_counter = machine->pc;
#endif
        }
        tell(&(struct iovec){&message, sizeof message}, 1, CRASH_HOLD_MS);
    } else if (first != thread) {
        /* The first thread to crash is about to end the process. */
        struct timespec left = {CRASH_HOLD_MS / 1000 + 1, 0};
        while (syscall(SYS_nanosleep, &left, &left) < 0 && errno == EINTR) {
        }
    }
    struct sigaction by_default = {.sa_handler = SIG_DFL};
    next_sigaction(number, &by_default, NULL);
    /* It arrives when this handler returns, so a core dump shows the original place and cause. */
    if (!info || syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, number, info) < 0) {
        syscall(SYS_tgkill, getpid(), thread, number);
    }
}

static const struct sigaction stand_in = {
    .sa_sigaction = on_fatal_signal,
    .sa_flags = SA_SIGINFO | SA_ONSTACK,
};

static int is_watched(int number) {
    for (size_t i = 0; watcher_size && i < sizeof fatal_signals / sizeof *fatal_signals; i++) {
        if (fatal_signals[i] == number) {
            return 1;
        }
    }
    return 0;
}

static int set_action(int number, const struct sigaction *wanted, struct sigaction *before) {
    if (!next_sigaction) {
        find_next();
    }
    if (!is_watched(number)) {
        return next_sigaction(number, wanted, before);
    }
    int to_default = wanted && wanted->sa_handler == SIG_DFL;
    int result = next_sigaction(number, to_default ? &stand_in : wanted, before);
    if (result == 0 && before && before->sa_sigaction == on_fatal_signal) {
        memset(before, 0, sizeof *before);
    }
    return result;
}

EXPORT int sigaction(int number, const struct sigaction *wanted, struct sigaction *before) {
    return set_action(number, wanted, before);
}

EXPORT sighandler_t signal(int number, sighandler_t handler) {
    if (!next_signal) {
        find_next();
    }
    if (!is_watched(number)) {
        return next_signal(number, handler);
    }
    struct sigaction wanted = {.sa_handler = handler, .sa_flags = SA_RESTART}, before;
    return set_action(number, &wanted, &before) == 0 ? before.sa_handler : SIG_ERR;
}

/* Tracebacks. However a program ends on an exception, it first writes one somewhere. A copy from
 * here is known to be this process's, which is more than can be said of a job's merged output.
 * Most were caught, so the copy stays here until the process fails or the watcher comes for it. */

struct tracebacks {
    _Atomic int64_t at;          /* When the latest burst of them began, */
    _Atomic uint64_t start, end; /* and where it lies, counting every byte ever put in the ring. */
    char ring[RING_BYTES];
};
EXPORT struct tracebacks rankle_tracebacks;
static struct tracebacks *const tracebacks = &rankle_tracebacks;

static atomic_int traceback_fd = -1;
static atomic_long traceback_room;
static _Atomic int64_t traceback_until;

static void copy_traceback(int fd, const char *text, size_t size) {
    static const char header[] = "Traceback (most recent call last)";
    size_t head = size < TRACEBACK_HEADER_WITHIN ? size : TRACEBACK_HEADER_WITHIN;
    if (memmem(text, head, header, sizeof header - 1)) {
        traceback_room = TRACEBACK_BYTES;
        traceback_until = now(CLOCK_MONOTONIC) + SECOND;
        traceback_fd = fd;
        int64_t time = now(CLOCK_REALTIME);
        if (time - tracebacks->at > SECOND) {
            tracebacks->at = time;
            tracebacks->start = tracebacks->end;
        }
    } else if (fd != traceback_fd) {
        return;
    } else if (traceback_room <= 0 || now(CLOCK_MONOTONIC) > traceback_until) {
        traceback_fd = -1;
        return;
    }
    /* The end of a traceback says the most. */
    size_t kept = size < TRACEBACK_BYTES ? size : TRACEBACK_BYTES;
    traceback_room -= kept + 64;
    uint64_t place = atomic_fetch_add(&tracebacks->end, kept);
    /* Not memcpy, in which a sanitizer would look for races. */
    for (size_t i = size - kept; i < size; i++) {
        tracebacks->ring[place++ % RING_BYTES] = text[i];
    }
}

EXPORT ssize_t write(int fd, const void *data, size_t size) {
    if (!next_write) {
        find_next();
    }
    ssize_t written = next_write(fd, data, size);
    if (written > 0 && is_python) {
        copy_traceback(fd, data, written);
    }
    return written;
}

/* Exits. Only a parent learns an exit status, so a process says who it was and how it ended, and
 * goes. A rank alone waits, since its last collectives go with its memory. */

static atomic_int may_be_rank;

/* Gloo and NCCL make every rank listen for its peers. Workers and helpers listen locally at most. */
EXPORT int listen(int fd, int backlog) {
    if (!next_listen) {
        find_next();
    }
    int result = next_listen(fd, backlog), family;
    socklen_t size = sizeof family;
    if (result == 0 && is_python && getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0) {
        may_be_rank |= family != AF_UNIX;
    }
    return result;
}

/* From the last variable to the first, since launchers add theirs at the end. */
static size_t copy_environment(char *into, size_t room) {
    char **first = environ, **variable = first;
    size_t used = 0;
    while (variable && *variable) {
        variable++;
    }
    while (variable != first && *--variable) {
        size_t size = strlen(*variable) + 1;
        if (size <= VARIABLE_BYTES && size <= room - used) {
            memcpy(into + used, *variable, size);
            used += size;
        }
    }
    return used;
}

/* Apart from its caller, so that a process with nothing to say touches no more memory. */
__attribute__((noinline)) static void tell_exit(int status) {
    static char arguments[ARGUMENT_BYTES], environment[ENVIRONMENT_BYTES];
    struct message message = {
        .kind = may_be_rank ? RANK_EXIT : EXIT,
        .number = status,
        .born = born,
        .traceback_at = tracebacks->at,
        .pid = own_pid,
        .parent = getppid(),
        .session = getsid(0),
        .forked = is_fork,
        .argument_bytes = read_file("/proc/self/cmdline", arguments, sizeof arguments),
        .environment_bytes = copy_environment(environment, sizeof environment),
    };
    uint64_t start = tracebacks->start, end = tracebacks->end;
    size_t size = !status ? 0 : end - start < RING_BYTES ? end - start : RING_BYTES;
    size_t after_wrap = size < end % RING_BYTES ? size : end % RING_BYTES;
    struct iovec parts[] = {
        {&message, sizeof message},
        {arguments, message.argument_bytes},
        {environment, message.environment_bytes},
        {tracebacks->ring + RING_BYTES - (size - after_wrap), size - after_wrap},
        {tracebacks->ring + end % RING_BYTES - after_wrap, after_wrap},
    };
    tell(parts, sizeof parts / sizeof *parts, may_be_rank ? EXIT_HOLD_MS : 0);
}

static void on_exiting(int status, void *unused) {
    (void)unused;
    /* A child of vfork has its parent's `own_pid`. */
    if (!is_python || getpid() != own_pid) {
        return;
    }
    status &= 0xff;
    /* How a brief fork ends is its parent's business, and there may be thousands a second. */
    if (!is_fork || may_be_rank || (status && tracebacks->at) ||
        now(CLOCK_REALTIME) - born > BRIEF_MS * MILLISECOND) {
        tell_exit(status);
    }
}

EXPORT void _exit(int status) {
    on_exiting(status, NULL);
    for (;;) {
        syscall(SYS_exit_group, status);
    }
}

EXPORT void _Exit(int status) { _exit(status); }

/* Without this, AddressSanitizer refuses to start in a program that has anything preloaded. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static void in_new_process(void) {
    int saved_errno = errno;
    is_fork = own_pid != 0;
    own_pid = getpid();
    born = now(CLOCK_REALTIME);
    crashing_thread = may_be_rank = 0;
    traceback_fd = -1;
    tracebacks->at = tracebacks->start = tracebacks->end = 0;
    prctl(PR_SET_PTRACER, tracer, 0, 0, 0); /* For Yama, where the watcher is no ancestor. */
    errno = saved_errno;
}

/* The address is "PID:NAME": the watcher's pid, and its name in the abstract namespace. */
__attribute__((constructor)) static void start(void) {
    const char *address = getenv("RANKLE_WATCHER");
    int saved_errno = errno;
    find_next();
    if (!address || strlen(address) >= sizeof watcher.sun_path - 1) {
        return;
    }
    tracer = atoi(address);
    strcpy(watcher.sun_path + 1, address);
    watcher_size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address);
    is_python = dlsym(RTLD_DEFAULT, "Py_IsInitialized") != NULL;
    dlerror(); /* Leave no error for the program to find. */
    in_new_process();
    pthread_atfork(NULL, NULL, in_new_process);
    on_exit(on_exiting, NULL);

    /* A main thread that overflows its stack needs another one to report that from. */
    stack_t current, spare = {.ss_size = SIGNAL_STACK_BYTES};
    if (is_python && sigaltstack(NULL, &current) == 0 && current.ss_flags & SS_DISABLE) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS;
        spare.ss_sp = mmap(NULL, spare.ss_size, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (spare.ss_sp != MAP_FAILED) {
            sigaltstack(&spare, NULL);
        }
    }
    for (size_t i = 0; i < sizeof fatal_signals / sizeof *fatal_signals; i++) {
        struct sigaction action;
        if (next_sigaction(fatal_signals[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL) {
            next_sigaction(fatal_signals[i], &stand_in, NULL);
        }
    }
    errno = saved_errno;
}
