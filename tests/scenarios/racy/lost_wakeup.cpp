// The consumer tests its flag before it takes the lock, so a signal can come between the two.
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "work.h"

bool faulty;
std::atomic<bool> has_batch;
std::mutex mutex;
std::condition_variable arrived;

void await_batch() {
    if (!has_batch) {
        std::unique_lock<std::mutex> lock(mutex);
        if (faulty || !has_batch) {
            arrived.wait(lock);
        }
    }
}

int main(int count, char **arguments) {
    faulty = is_faulty(count, arguments);
    work_for(20000);
    std::thread consumer(await_batch);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    {
        std::lock_guard<std::mutex> lock(mutex);
        has_batch = true;
    }
    arrived.notify_one();
    consumer.join();
}
