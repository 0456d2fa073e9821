/* Preloaded into every process of a job under `--sanitize`, in place of the sanitizer's runtime,
 * which would crash shells. A Python interpreter executes itself again with the runtime, and then
 * takes the runtime out of its environment. So it does not matter how a program was started, and
 * no child inherits the runtime. All of this happens before `main`. __init__.py is the other end.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Set only across the second exec, to what that would lose: "PERSONALITY PROCESS-NAME". */
#define SECOND_START "RANKLE_SANITIZER_RESTARTED"
#define KEEP_THREAD_STACKS "glibc.pthread.stack_cache_size=0x400000000"

enum { READ_PERSONALITY = -1, PROCESS_NAME_BYTES = 16, STACK_STEP_BYTES = 64 << 10 };

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static int is_listed(const char *word, const char *list) {
    size_t size = strlen(word);
    for (const char *at = list; size && (at = strstr(at, word)); at++) {
        if ((at == list || at[-1] == ' ') && (at[size] == ' ' || !at[size])) {
            return 1;
        }
    }
    return 0;
}

/* Whether the interpreter's script or module does nothing but execute the ranks. */
static int is_launcher(char **arguments) {
    char **word = arguments + 1;
    while (*word && **word == '-' && strncmp(*word, "-m", 2) && strncmp(*word, "-c", 2)) {
        word += word[1] && is_listed(*word, "-W -X") ? 2 : 1;
    }
    if (!*word || !strncmp(*word, "-c", 2)) {
        return 0;
    }
    const char *program = strncmp(*word, "-m", 2) ? base_name(*word)
                          : (*word)[2]            ? *word + 2
                                                  : word[1];
    for (; *word; word++) {
        /* With this, torchrun may run the script in forks of itself. */
        if (is_listed(*word, "--run-path --run_path")) {
            return 0;
        }
    }
    return program && is_listed(program, setting("RANKLE_SANITIZER_LAUNCHERS"));
}

static void set_joined(const char *name, const char *first, const char *gap, const char *second) {
    char *value;
    if (asprintf(&value, "%s%s%s", first, gap, second) >= 0) {
        setenv(name, value, 1);
        free(value);
    }
}

/* A script may have replaced the options since the job began. Of two values, the later counts. */
static void complete_options(void) {
    const char *defaults = setting("RANKLE_SANITIZER_DEFAULTS");
    const char *required = setting("RANKLE_SANITIZER_REQUIRED");
    if (!strstr(setting("TSAN_OPTIONS"), defaults)) {
        if (strstr(setting("TSAN_OPTIONS"), "exitcode=")) {
            set_joined("TSAN_OPTIONS", "abort_on_error=0", " ", setting("TSAN_OPTIONS"));
        }
        set_joined("TSAN_OPTIONS", defaults, " ", setting("TSAN_OPTIONS"));
    }
    const char *options = setting("TSAN_OPTIONS");
    size_t size = strlen(options), tail = strlen(required);
    if (size < tail || strcmp(options + size - tail, required)) {
        set_joined("TSAN_OPTIONS", options, " ", required);
    }
    /* On another host there is no such folder, and the runtime would die of that. */
    if (access(setting("RANKLE_SANITIZER_FOLDER"), W_OK)) {
        set_joined("TSAN_OPTIONS", setting("TSAN_OPTIONS"), " ", "log_path=stderr");
    }
}

static void leave_runtime_out_of_children(const char *runtime) {
    char *libraries = strdup(setting("LD_PRELOAD")), *rest;
    char *kept = libraries ? calloc(strlen(libraries) + 1, 1) : NULL;
    if (kept) {
        for (char *at = libraries, *each; (each = strtok_r(at, " :", &rest)); at = NULL) {
            const char *name = base_name(each);
            if (strcmp(each, runtime) && !strstr(name, "libtsan") && !strstr(name, "rt.tsan")) {
                strcat(strcat(kept, *kept ? " " : ""), each);
            }
        }
        setenv("LD_PRELOAD", kept, 1);
    }
    free(kept);
    free(libraries);
}

static void undo_restart(const char *runtime) {
    char *name;
    const char *saved = getenv(SECOND_START);
    if (saved) {
        personality(strtol(saved, &name, 10));
        prctl(PR_SET_NAME, name + (*name == ' '));
        unsetenv(SECOND_START);
    }
    leave_runtime_out_of_children(runtime);
}

static void restart_with(const char *runtime, const char *program, char **arguments) {
    char name[PROCESS_NAME_BYTES + 1] = "", number[16];
    int persona = personality(READ_PERSONALITY);
    prctl(PR_GET_NAME, name);
    snprintf(number, sizeof number, "%d", persona);
    set_joined(SECOND_START, number, " ", name);
    set_joined("LD_PRELOAD", runtime, " ", setting("LD_PRELOAD"));
    complete_options();
    if (getenv("RANKLE_SANITIZER_ONE_BLAS_THREAD")) {
        setenv("OPENBLAS_NUM_THREADS", "1", 1);
    }
    /* Stacks that were unmapped would come back at the same addresses: see below. */
    if (!strstr(setting("GLIBC_TUNABLES"), "stack_cache_size")) {
        const char *gap = *setting("GLIBC_TUNABLES") ? ":" : "";
        set_joined("GLIBC_TUNABLES", setting("GLIBC_TUNABLES"), gap, KEEP_THREAD_STACKS);
    }
    /* The runtime needs fixed ranges of addresses, which recent kernels randomise into. */
    personality(persona | ADDR_NO_RANDOMIZE);
    execv(program, arguments);
}

/* After a fork, glibc gives new threads the stacks, and so the ids, of the parent's threads.
 * GCC 12's runtime takes those for alive, and aborts. No such stack fits a larger request. */
static void avoid_stacks_of_parent(void) {
    pthread_attr_t defaults;
    size_t size;
    if (pthread_getattr_default_np(&defaults) == 0) {
        pthread_attr_getstacksize(&defaults, &size);
        pthread_attr_setstacksize(&defaults, size + STACK_STEP_BYTES);
        pthread_setattr_default_np(&defaults);
        pthread_attr_destroy(&defaults);
    }
}

static void leave_mark(const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", setting("RANKLE_SANITIZER_FOLDER"), name);
    int mark = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (mark >= 0) {
        close(mark);
    }
}

static void admit(const char *runtime, char **arguments) {
    char program[PATH_MAX] = "";
    /* Debuggers and editors embed Python too, so the name counts as well. */
    if (!dlsym(RTLD_DEFAULT, "Py_IsInitialized") ||
        readlink("/proc/self/exe", program, sizeof program - 1) < 0 ||
        !strstr(base_name(program), "python")) {
        return;
    }
    void (*start_runtime)(void) = dlsym(RTLD_DEFAULT, "__tsan_init");
    if (start_runtime) {
        /* First, because it may execute the program once more, with this environment. */
        start_runtime();
        pthread_atfork(NULL, NULL, avoid_stacks_of_parent);
    } else if (is_launcher(arguments)) {
        return;
    } else if (!getenv(SECOND_START) && !getauxval(AT_SECURE)) {
        restart_with(runtime, program, arguments);
    }
    undo_restart(runtime);
    leave_mark(start_runtime ? "checked" : "unchecked");
}

/* glibc passes a constructor the arguments of `main`. */
__attribute__((constructor)) static void start(int count, char **arguments) {
    int saved_errno = errno;
    const char *runtime = getenv("RANKLE_SANITIZER_LIBRARY");
    if (runtime && count > 0) {
        admit(runtime, arguments);
        dlerror(); /* Leave no error for the program to find. */
    }
    errno = saved_errno;
}
