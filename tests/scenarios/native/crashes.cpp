// Ways for native code to bring a process down.
#include <csignal>
#include <cstdlib>
#include <thread>
#include <vector>

#define KEPT __attribute__((noinline))

KEPT void write_through(volatile int *pointer) { *pointer = 1; }

KEPT int queue_for_device(const std::vector<int> &queues, int device) { return queues.at(device); }

KEPT int descend(volatile int depth) { return descend(depth + 1) + depth; }

extern "C" {

void segfault_here() { write_through(reinterpret_cast<int *>(0x40)); }

void segfault_in_thread() { std::thread(segfault_here).join(); }

void throw_in_thread() {
    std::thread([] { volatile int queue = queue_for_device({1, 2}, 7); (void)queue; }).join();
}

int overflow_stack() { return descend(0); }

void call_null() {
    void (*volatile function)() = nullptr;
    function();
    std::abort();
}

int divide_by_zero() {
    std::raise(SIGFPE);
    return 0;
}
}
