// What the stand-in driver offers to the stand-ins for the runtime and for NCCL.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

// Defines a call that succeeds and does nothing, whatever its arguments.
#define DOES_NOTHING(name) \
    int name() { return 0; }

namespace gpu {

constexpr int DEVICES = 8;

// A futex, which changes whenever a waiter should look again. It may be in shared memory.
using Bell = std::atomic<uint32_t>;
void ring(Bell& bell);

// A stream's thread calls `attempt` until it is true, and sleeps on `bell` in between. So it rests
// in the driver, and shows no frame of the library that queued the work: a GPU has no stack.
struct Step {
    std::function<bool()> attempt;
    Bell* bell = nullptr;
};
using Kernel = std::vector<Step>;

// What the streams of one capture were given, in the order of the calls.
struct Graph {
    unsigned long long id;
    Kernel steps;
};

// A place in a stream's queue, or in a graph that is being captured.
struct Mark {
    Bell reached{0};
    Graph* graph = nullptr;
    double time = 0;
};
using Place = std::shared_ptr<Mark>;

struct Stream;  // Null is the current device's default stream.
Stream* new_stream();

int& current_device();
int fault();  // The device's sticky error. Once there is one, nothing more runs.

void launch(Stream* stream, Kernel kernel);  // Spins while the stream's queue is full.
Place record(Stream* stream);
void wait_on_stream(Stream* stream, Place place);

bool is_idle(Stream* stream);
// These spin, as CUDA does by default, and return `fault()`.
int wait_for(Place place);
int wait_for(Stream* stream);
int wait_for_device();

void begin_capture(Stream* stream);
Graph* capture_of(Stream* stream);
Graph* end_capture(Stream* stream);

}  // namespace gpu
