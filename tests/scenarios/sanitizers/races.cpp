// Faults for ThreadSanitizer to report. A relaxed atomic orders the threads unseen by it.
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

std::atomic<bool> done;
std::mutex queue_lock, stats_lock;
long steps;

struct Mailbox {
    std::condition_variable *arrived = new std::condition_variable;
    void post() { arrived->notify_one(); }
    ~Mailbox() { arrived->~condition_variable(); }
};

void count_step() { steps++; }
long read_steps() { return steps; }
void release_buffer(long *buffer) { delete buffer; }
long read_buffer(long *buffer) { return *buffer; }
void enqueue() { std::lock_guard<std::mutex> one(queue_lock), two(stats_lock); }
void report() { std::lock_guard<std::mutex> one(stats_lock), two(queue_lock); }

template <class First, class Second> void in_turn(First first, Second second) {
    std::thread other([&] { first(); done.store(true, std::memory_order_relaxed); });
    while (!done.load(std::memory_order_relaxed)) std::this_thread::yield();
    second();
    other.join();
}

int main(int, char **arguments) {
    std::string fault = arguments[1];
    auto mailbox = new Mailbox;
    auto buffer = new long(1);
    if (fault == "race") in_turn(count_step, read_steps);
    if (fault == "destroy") in_turn([=] { mailbox->post(); }, [=] { mailbox->~Mailbox(); });
    if (fault == "free") in_turn([=] { release_buffer(buffer); }, [=] { read_buffer(buffer); });
    if (fault == "order") in_turn(enqueue, report);
}
