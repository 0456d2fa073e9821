/* Tracebacks. However a program ends on an exception, it first writes one somewhere. A copy from
 * here is known to be this process's, which is more than can be said of a job's merged output.
 * Most were caught, so the copy stays here until the process fails or the watcher comes for it. */
#include "preload.h"

#include <string.h>

enum { TRACEBACK_BYTES = 64 << 10, TRACEBACK_HEADER_WITHIN = 128 };

EXPORT struct tracebacks rankle_tracebacks;

atomic_int traceback_fd = -1;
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
