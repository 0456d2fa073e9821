/* Sites in the user's Python code. CPython lets another thread have the GIL when a function is
 * entered and when a C function returns. A profile function is told of just those moments, so a
 * pause there is a switch that the interpreter could have made.
 *
 * The job may run any CPython from 3.9 on, so functions are looked up by name, and no structure
 * is touched. */
#include "board.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

typedef struct object object;
typedef int profile_function(object *, object *frame, int event, object *argument);
struct method {
    const char *name;
    object *(*function)(object *, object *);
    int flags;
    const char *documentation;
};
enum { CALL = 0, RETURN = 3, C_RETURN = 6, METH_VARARGS = 1 };
enum { SHOWN_FRAMES = 12, CODES = 1 << 12 };
/* Profiling slows a thread, so each gives it up after this many events outside imports. */
enum { MOST_EVENTS = 2000000 };

#define API(X)                                                                                     \
    X(int, Py_IsInitialized, void)                                                                 \
    X(int, Py_AddPendingCall, int (*)(void *), void *)                                             \
    X(void, Py_DecRef, object *)                                                                   \
    X(void, Py_IncRef, object *)                                                                   \
    X(object *, Py_BuildValue, const char *, ...)                                                  \
    X(void, PyErr_Clear, void)                                                                     \
    X(void, PyEval_SetProfile, profile_function *, object *)                                       \
    X(object *, PyEval_GetFrame, void)                                                             \
    X(void *, PyEval_SaveThread, void)                                                             \
    X(void, PyEval_RestoreThread, void *)                                                          \
    X(object *, PyFrame_GetCode, object *)                                                         \
    X(object *, PyFrame_GetBack, object *)                                                         \
    X(int, PyFrame_GetLineNumber, object *)                                                        \
    X(object *, PyObject_GetAttrString, object *, const char *)                                    \
    X(object *, PyObject_CallMethod, object *, const char *, const char *, ...)                    \
    X(object *, PyImport_GetModuleDict, void)                                                      \
    X(object *, PyDict_GetItemString, object *, const char *)                                      \
    X(object *, PyCFunction_NewEx, struct method *, object *, object *)                            \
    X(const char *, PyUnicode_AsUTF8, object *)
#define DECLARE(type, name, ...) static type (*name)(__VA_ARGS__);
#define FIND(type, name, ...) &&(name = dlsym(RTLD_DEFAULT, #name))
API(DECLARE)

static atomic_int is_awaited, knows_threading;
static PER_THREAD uint32_t events;

/* The text lives as long as the code does. */
static const char *attribute(object *code, const char *name) {
    object *value = PyObject_GetAttrString(code, name);
    const char *text = value ? PyUnicode_AsUTF8(value) : NULL;
    Py_DecRef(value);
    if (!text) {
        PyErr_Clear();
    }
    return text ? text : "";
}

enum origin { LIBRARY, USER, IMPORTS };
struct code {
    object *object;
    enum origin origin;
    uint64_t hash;
};

static int is_users(const char *file) {
    int is_named = *file != '<' || !strcmp(file, "<string>") || !strcmp(file, "<stdin>");
    return is_named && !strstr(file, "/lib/python3") && !strstr(file, "/lib64/python3") &&
           !strstr(file, "-packages/") && !strstr(file, "/bin/");
}

/* The cache keeps its codes alive, so that no address is reused. The flag is for builds of Python
 * that have no GIL. */
static struct code code_of(object *frame) {
    static struct code known[CODES];
    static atomic_flag is_taken;
    object *code = PyFrame_GetCode(frame);
    struct code *entry = &known[mix((uintptr_t)code, 0) % CODES], found = {0};
    int has_cache = !atomic_flag_test_and_set(&is_taken);
    if (has_cache && entry->object == code) {
        found = *entry;
    } else {
        const char *file = attribute(code, "co_filename"), *name = attribute(code, "co_name");
        const char *base = strrchr(file, '/');
        enum origin origin = !strcmp(name, "_find_and_load") ? IMPORTS : is_users(file);
        found = (struct code){code, origin, origin == USER ? hash_text(base ? base : file) : 0};
        if (has_cache) {
            code = entry->object;
            *entry = found;
        }
    }
    if (has_cache) {
        atomic_flag_clear(&is_taken);
    }
    Py_DecRef(code);
    return found;
}

static void describe(char *text, const char *when, object *frame) {
    int used = snprintf(text, TEXT_PER_SITE, "%s\n", when);
    Py_IncRef(frame);
    for (int depth = 0; frame && depth < SHOWN_FRAMES && used < TEXT_PER_SITE; depth++) {
        object *code = PyFrame_GetCode(frame), *caller = PyFrame_GetBack(frame);
        used += snprintf(text + used, TEXT_PER_SITE - used, "P\t%d\t%s\t%s\n",
                         PyFrame_GetLineNumber(frame), attribute(code, "co_name"),
                         attribute(code, "co_filename"));
        Py_DecRef(code);
        Py_DecRef(frame);
        frame = caller;
    }
    Py_DecRef(frame);
}

/* 0 unless the frame is at a line of the user's. */
static uint64_t hash_of_line(object *frame) {
    struct code code = code_of(frame);
    return code.origin == USER ? mix(code.hash, PyFrame_GetLineNumber(frame)) : 0;
}

/* A helper's line is a site of its own for each caller, since the race may lie in only one. */
static struct site *site_of(const char *when, object *frame) {
    uint64_t key = hash_of_line(frame);
    object *caller = key ? PyFrame_GetBack(frame) : NULL;
    if (caller) {
        key = mix(key, hash_of_line(caller));
        Py_DecRef(caller);
    }
    return key ? find_site(mix(key, *when)) : NULL;
}

static void visit(const char *when, object *frame) {
    struct site *site = site_of(when, frame);
    if (!site) {
        return;
    }
    char *text = begin_description(site);
    if (text) {
        describe(text, when, frame);
        site->is_shared = 1;
    }
    uint32_t micros = pause_for(site);
    if (micros) {
        if (!text && site->text) {
            /* The window shows the callers of the thread that paused, not of the first to come. */
            describe(board->text + site->text, when, frame);
        }
        is_inside = 1;
        void *state = PyEval_SaveThread();
        sleep_micros(micros);
        PyEval_RestoreThread(state);
        is_inside = 0;
    }
}

static profile_function profile;

static object *profile_new_thread(object *self, object *arguments) {
    (void)self, (void)arguments;
    PyEval_SetProfile(profile, NULL);
    return Py_BuildValue("");
}

static void call_in_module(const char *module_name, const char *name, object *argument) {
    object *module = PyDict_GetItemString(PyImport_GetModuleDict(), module_name);
    if (module && argument) {
        Py_DecRef(PyObject_CallMethod(module, name, "O", argument));
    }
    Py_DecRef(argument);
    PyErr_Clear();
}

/* The module is never imported for the job: gevent, for one, has to come before it. */
static void profile_new_threads(void) {
    static struct method starter = {"rankle_hunt", profile_new_thread, METH_VARARGS, NULL};
    if (!knows_threading && PyDict_GetItemString(PyImport_GetModuleDict(), "threading")) {
        knows_threading = 1;
        call_in_module("threading", "setprofile", PyCFunction_NewEx(&starter, NULL, NULL));
    }
}

static int profile(object *unused, object *frame, int event, object *argument) {
    (void)unused, (void)argument;
    int saved_errno = errno;
    if ((event == CALL || event == RETURN) && code_of(frame).origin == IMPORTS) {
        import_depth += event == CALL ? 1 : -(import_depth > 0);
        if (!import_depth) {
            profile_new_threads();
        }
    } else if (!import_depth && ++events > MOST_EVENTS) {
        PyEval_SetProfile(NULL, NULL);
    } else if (!import_depth && event == C_RETURN) {
        visit("after a call on this line", frame);
    } else if (!import_depth && event == CALL) {
        object *caller = PyFrame_GetBack(frame);
        if (caller) {
            visit("before a call on this line", caller);
            Py_DecRef(caller);
        }
    }
    errno = saved_errno;
    return 0;
}

static int enter_python(void *unused) {
    (void)unused;
    if (board->switch_interval > 0) {
        call_in_module("sys", "setswitchinterval", Py_BuildValue("d", board->switch_interval));
    }
    PyEval_SetProfile(profile, NULL);
    /* Imports that are under way will be seen to end, but were not seen to begin. */
    object *frame = PyEval_GetFrame();
    for (Py_IncRef(frame); frame;) {
        object *caller = PyFrame_GetBack(frame);
        import_depth += code_of(frame).origin == IMPORTS;
        Py_DecRef(frame);
        frame = caller;
    }
    if (!import_depth) {
        profile_new_threads();
    }
    return 0;
}

/* A pending call is the one way in that is safe at any moment. Python drops the GIL, and so
 * unlocks a mutex, many times between starting up and running the job's first line. */
void enter_python_soon(void) {
    if (is_awaited && board && Py_IsInitialized() && atomic_exchange(&is_awaited, 0)) {
        Py_AddPendingCall(enter_python, NULL);
    }
}

__attribute__((constructor)) static void find_python(void) {
    int saved_errno = errno;
    is_awaited = 1 API(FIND);
    dlerror(); /* Leave no error for the program to find. */
    errno = saved_errno;
}
