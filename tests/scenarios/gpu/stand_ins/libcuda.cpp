// Stands in for the driver and the GPU. A stream is a thread with a queue; no kernel computes.
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <deque>
#include <mutex>
#include <thread>

#include "driver.h"

namespace gpu {

struct Stream {
    int device;
    std::deque<Kernel> queue;
    std::atomic<uint64_t> queued{0}, finished{0};
    Bell bell{0};
    Graph* graph = nullptr;
};

namespace {

constexpr uint64_t QUEUE_LENGTH = 1024;

std::mutex lock;  // Guards the streams, and is never held over a wait.
auto& streams = *new std::vector<Stream*>;  // Their threads outlive the static destructors.
Stream* default_streams[DEVICES];
std::atomic<int> sticky_error{0};

void sleep_on(Bell& bell, uint32_t seen, const timespec* limit = nullptr) {
    syscall(SYS_futex, &bell, FUTEX_WAIT, seen, limit);
}

double now() {
    using namespace std::chrono;
    return duration<double>(steady_clock::now().time_since_epoch()).count();
}

template <class Condition>
int spin_until(Condition holds) {
    while (!holds() && !sticky_error) {}
    return sticky_error;
}

void perform(const Step& step) {
    for (Bell silent{0}; sticky_error;) sleep_on(silent, 0);
    for (;;) {
        uint32_t seen = step.bell ? step.bell->load() : 0;
        if (step.attempt()) return;
        sleep_on(*step.bell, seen);
    }
}

void serve(Stream* stream) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    pthread_setname_np(pthread_self(), "cuda-EvtHandlr");
    for (;; stream->finished++) {
        for (uint32_t seen; seen = stream->bell, stream->finished == stream->queued;)
            sleep_on(stream->bell, seen);
        std::unique_lock held(lock);
        Kernel kernel = std::move(stream->queue.front());
        stream->queue.pop_front();
        held.unlock();
        for (const Step& step : kernel) perform(step);
    }
}

Stream* add_stream() { return streams.emplace_back(new Stream{current_device()}); }

Stream* resolved(Stream* handle) {
    if (reinterpret_cast<uintptr_t>(handle) > 2) return handle;  // 1 and 2 name the default too.
    std::lock_guard held(lock);
    Stream*& stream = default_streams[current_device()];
    return stream ? stream : stream = add_stream();
}

}  // namespace

void ring(Bell& bell) {
    bell++;
    syscall(SYS_futex, &bell, FUTEX_WAKE, INT_MAX);
}

Stream* new_stream() {
    std::lock_guard held(lock);
    return add_stream();
}

int& current_device() {
    static thread_local int device = 0;
    return device;
}

int fault() { return sticky_error; }

void launch(Stream* stream, Kernel kernel) {
    stream = resolved(stream);
    if (spin_until([&] { return stream->queued - stream->finished < QUEUE_LENGTH; })) return;
    std::lock_guard held(lock);
    if (Graph* graph = stream->graph) {
        graph->steps.insert(graph->steps.end(), kernel.begin(), kernel.end());
        return;
    }
    stream->queue.push_back(std::move(kernel));
    // torch makes over a hundred streams, and uses few.
    if (stream->queued++ == 0) std::thread(serve, stream).detach();
    ring(stream->bell);
}

Place record(Stream* stream) {
    auto place = std::make_shared<Mark>();
    auto reach = [place] {
        place->time = now();
        ring(place->reached);
        return true;
    };
    place->graph = capture_of(stream);
    if (!place->graph) launch(stream, {{reach}});
    return place;
}

void wait_on_stream(Stream* stream, Place place) {
    if (!place) return;
    stream = resolved(stream);
    if (place->graph) {
        std::lock_guard held(lock);
        for (Stream* other : streams)
            if (other->graph == place->graph) stream->graph = place->graph;
    } else if (!place->reached) {
        launch(stream, {{[place] { return place->reached != 0; }, &place->reached}});
    }
}

bool is_idle(Stream* stream) {
    stream = resolved(stream);
    return stream->finished == stream->queued;
}

int wait_for(Place place) {
    return spin_until([&] { return !place || place->graph || place->reached; });
}

int wait_for(Stream* stream) {
    stream = resolved(stream);
    uint64_t queued = stream->queued;
    return spin_until([&] { return stream->finished >= queued; });
}

int wait_for_device() {
    std::unique_lock held(lock);
    auto all = streams;
    held.unlock();
    for (Stream* stream : all)
        if (stream->device == current_device()) wait_for(stream);
    return sticky_error;
}

void begin_capture(Stream* stream) {
    static unsigned long long captures = 0;
    stream = resolved(stream);
    std::lock_guard held(lock);
    stream->graph = new Graph{++captures};
}

Graph* capture_of(Stream* stream) {
    stream = resolved(stream);
    std::lock_guard held(lock);
    return stream->graph;
}

Graph* end_capture(Stream* origin) {
    Graph* graph = capture_of(origin);
    std::lock_guard held(lock);
    for (Stream* stream : streams)
        if (stream->graph == graph) stream->graph = nullptr;
    return graph;
}

}  // namespace gpu

using namespace gpu;

static std::atomic<bool> has_context[DEVICES];

extern "C" {

// The switches, for scenarios.

void standInCompute(Stream* stream, double seconds) {
    auto compute = [seconds] {
        Bell silent{0};
        for (double end = now() + seconds, left; (left = end - now()) > 0;) {
            timespec limit{time_t(left), long((left - time_t(left)) * 1e9)};
            sleep_on(silent, 0, &limit);
        }
        return true;
    };
    launch(stream, {{compute}});
}

// Queues a kernel that fails with this cudaError_t.
void standInFail(Stream* stream, int error) {
    launch(stream, {{[error] { return sticky_error = error, true; }}});
}

// The driver's own interface. A context is its device's number, plus one.

int cuDevicePrimaryCtxRetain(intptr_t* context, int device) {
    has_context[device] = true;
    *context = device + 1;
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
    *flags = 0;
    *active = has_context[device];
    return 0;
}

int cuCtxGetCurrent(intptr_t* context) {
    return cuDevicePrimaryCtxRetain(context, current_device());
}
int cuCtxGetDevice(int* device) { return *device = current_device(), 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int* value, int, int) { return *value = 0, 0; }
int cuGetErrorString(int, const char** text) { return *text = "operation not supported", 0; }

DOES_NOTHING(cuInit)
DOES_NOTHING(cuCtxSetCurrent)

}  // extern "C"
