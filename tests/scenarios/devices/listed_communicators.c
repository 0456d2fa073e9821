/* NCCL's list of communicators and nothing else of it. The test lays them out. */
#include <pthread.h>
#include <unistd.h>

const char banner[] = "NCCL version " VERSION "+cuda13.0";

#ifndef UNLISTED
static void *slots[8];
__attribute__((visibility("hidden"))) void **ncclComms = slots;
__attribute__((visibility("hidden"))) int nNcclComms = 8;

void list(int slot, void *communicator) { slots[slot] = communicator; }
#endif

static void *ncclProxyService(void *unused) {
    for (;;) pause();
}

void serve(void) {
    pthread_t thread;
    pthread_create(&thread, 0, ncclProxyService, 0);
}
