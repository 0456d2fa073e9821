/* Preloaded into every process of a watched job. It tells the watcher three things that cannot be
 * seen from outside in time: a fatal signal, a Python traceback, and a Python process's exit.
 *
 * Everything that can run in a signal handler, or in a child between fork and exec, uses system
 * calls alone. No descriptor stays open, and every wait has a limit. messages.py is the other end.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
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

enum kind { CRASH = 1, TRACEBACK = 2, EXIT = 3 };
enum {
    CRASH_HOLD_MS = 15000,
    EXIT_HOLD_MS = 2000,
    SIGNAL_STACK_BYTES = 128 << 10,
    TRACEBACK_BYTES = 64 << 10,
    TRACEBACK_HEADER_WITHIN = 128,
};

struct message {
    int32_t kind, tid, number, code; /* `number` is a signal or an exit status. */
    uint64_t address, program_counter;
    int64_t nanoseconds;
};

static const int fatal_signals[] = {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL};

static struct sockaddr_un watcher = {.sun_family = AF_UNIX};
static socklen_t watcher_size; /* Zero when there is no watcher, and then nothing is done. */
static pid_t tracer, own_pid;
static int is_python;
static atomic_int crashing_thread;

static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);
static sighandler_t (*next_signal)(int, sighandler_t);
static ssize_t (*next_write)(int, const void *, size_t);

static void find_next(void) {
    next_sigaction = dlsym(RTLD_NEXT, "sigaction");
    next_signal = dlsym(RTLD_NEXT, "signal");
    next_write = dlsym(RTLD_NEXT, "write");
}

static int64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* Sends a message, then waits for at most `hold_ms` until the watcher hangs up, or dies.
 * Raw system calls, because libc's are points at which a thread can be cancelled. */
static void tell(struct message *message, const void *text, size_t size, int hold_ms) {
    int saved_errno = errno;
    message->tid = syscall(SYS_gettid);
    message->nanoseconds = now(CLOCK_REALTIME);
    int link = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct iovec parts[] = {{message, sizeof *message}, {(void *)text, size}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};
    struct ucred peer;
    socklen_t peer_size = sizeof peer;
    /* Once the watcher is gone, anyone may take its address; they are told nothing. */
    if (link >= 0 && syscall(SYS_connect, link, &watcher, watcher_size) == 0 &&
        getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) == 0 &&
        (peer.pid == tracer || peer.uid == geteuid()) &&
        syscall(SYS_sendmsg, link, &packet, MSG_NOSIGNAL) > 0 && hold_ms) {
        struct pollfd hang_up = {.fd = link, .events = POLLIN};
        struct timespec left = {hold_ms / 1000, 0}; /* The kernel counts it down. */
        while (syscall(SYS_ppoll, &hang_up, 1, &left, NULL, 0) < 0 && errno == EINTR) {
        }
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
        tell(&message, NULL, 0, CRASH_HOLD_MS);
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
 * here is known to be this process's, which is more than can be said of a job's merged output. */

static atomic_int traceback_fd = -1;
static atomic_long traceback_room;
static _Atomic int64_t traceback_until;

static void copy_traceback(int fd, const char *text, size_t size) {
    static const char header[] = "Traceback (most recent call last)";
    size_t head = size < TRACEBACK_HEADER_WITHIN ? size : TRACEBACK_HEADER_WITHIN;
    if (memmem(text, head, header, sizeof header - 1)) {
        traceback_room = TRACEBACK_BYTES;
        traceback_until = now(CLOCK_MONOTONIC) + 1000000000;
        traceback_fd = fd;
    } else if (fd != traceback_fd) {
        return;
    } else if (traceback_room <= 0 || now(CLOCK_MONOTONIC) > traceback_until) {
        traceback_fd = -1;
        return;
    }
    /* The end of a traceback says the most. */
    size_t kept = size < TRACEBACK_BYTES ? size : TRACEBACK_BYTES;
    struct message message = {.kind = TRACEBACK};
    traceback_room -= kept + 64;
    tell(&message, text + size - kept, kept, 0);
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

/* Exits. Only a parent learns an exit status, and a rank's last collectives go with its memory. */

static void on_exiting(int status, void *unused) {
    (void)unused;
    /* A child of vfork has its parent's `own_pid`. */
    if (is_python && getpid() == own_pid) {
        struct message message = {.kind = EXIT, .number = status & 0xff};
        tell(&message, NULL, 0, EXIT_HOLD_MS);
    }
}

EXPORT void _exit(int status) {
    on_exiting(status, NULL);
    for (;;) {
        syscall(SYS_exit_group, status);
    }
}

/* Without this, AddressSanitizer refuses to start in a program that has anything preloaded. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static void in_new_process(void) {
    int saved_errno = errno;
    own_pid = getpid();
    crashing_thread = 0;
    traceback_fd = -1;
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
