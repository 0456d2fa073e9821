/* Fatal signals. This handler stands in for the default action and for nothing else, so it runs
 * only when the process is about to die, after faulthandler or any other handler has had its turn.
 * Programs that ask are told that the action is the default one. */
#include "preload.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { CRASH_HOLD_MS = 15000, SIGNAL_STACK_BYTES = 128 << 10 };

static const int fatal_signals[] = {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL};
atomic_int crashing_thread;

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

void watch_fatal_signals(void) {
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
}
