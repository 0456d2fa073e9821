/* A Python extension whose two threads share a counter, with or without a lock. */
#define Py_LIMITED_API 0x03080000
#include <Python.h>
#include <pthread.h>

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static int is_guarded, has_added;
static long total;

static void *add_batch(void *unused) {
    if (is_guarded) pthread_mutex_lock(&guard);
    total = 32; // # here
    if (is_guarded) pthread_mutex_unlock(&guard);
    __atomic_store_n(&has_added, 1, __ATOMIC_RELAXED);
    return unused;
}

static PyObject *count(PyObject *module, PyObject *guarded) {
    pthread_t worker;
    is_guarded = PyObject_IsTrue(guarded);
    has_added = 0;
    pthread_create(&worker, NULL, add_batch, NULL);
    /* Relaxed, so it orders nothing. The sanitizer can miss accesses at the very same instant. */
    while (!__atomic_load_n(&has_added, __ATOMIC_RELAXED)) sched_yield();
    if (is_guarded) pthread_mutex_lock(&guard);
    long seen = total; // # here
    if (is_guarded) pthread_mutex_unlock(&guard);
    pthread_join(worker, NULL);
    return PyLong_FromLong(seen);
}

static PyMethodDef methods[] = {{"count", count, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tally", NULL, -1, methods};

PyMODINIT_FUNC PyInit_tally(void) { return PyModule_Create(&definition); }
