// A task is queued before its owner is set. A worker that is quick enough looks up owner -1.
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "work.h"

struct Task {
    volatile int owner = -1;
};
bool faulty;
std::mutex mutex;
std::deque<Task *> queue;
std::vector<int> finished_by_owner(2);

void push(Task *task) {
    std::lock_guard<std::mutex> lock(mutex);
    queue.push_back(task);
}

void submit(Task *task, int owner) {
    if (faulty) {
        push(task);
        task->owner = owner;
    } else {
        task->owner = owner;
        push(task);
    }
}

Task *poll() {
    std::lock_guard<std::mutex> lock(mutex);
    Task *task = queue.empty() ? nullptr : queue.front();
    if (task) {
        queue.pop_front();
    }
    return task;
}

void serve(int tasks) {
    while (tasks) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
        if (Task *task = poll()) {
            finished_by_owner.at(task->owner)++;
            tasks--;
        }
    }
}

int main(int count, char **arguments) {
    faulty = is_faulty(count, arguments);
    Task tasks[4];
    std::thread worker(serve, 4);
    for (Task &task : tasks) {
        work_for(5000);
        submit(&task, 1);
    }
    worker.join();
}
