// A worker says that it is done, and then still writes to a buffer that its owner unmaps.
#include <sys/mman.h>

#include <mutex>
#include <thread>

#include "work.h"

bool faulty, done;
std::mutex mutex;

void set_done() {
    std::lock_guard<std::mutex> lock(mutex);
    done = true;
}

bool is_done() {
    std::lock_guard<std::mutex> lock(mutex);
    return done;
}

void flush(volatile long *statistics) {
    statistics[0] = 1;
    work_for(20000);
    if (faulty) {
        set_done();
        statistics[1] = 1;
    } else {
        statistics[1] = 1;
        set_done();
    }
}

int main(int count, char **arguments) {
    faulty = is_faulty(count, arguments);
    void *buffer = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::thread worker(flush, static_cast<long *>(buffer));
    while (!is_done()) {
        std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
    munmap(buffer, 4096);
    worker.join();
}
