// Stands in for the CUDA runtime, release CUDA_MAJOR (12 or 13). Device memory is host memory.
// The types are declared here, as far as torch reads them, so that no header of NVIDIA's is needed.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "driver.h"

using namespace gpu;

namespace {

enum Error {
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    ASSERT = 710,
    NOT_SUPPORTED = 801,
};
enum Memory { PAGEABLE, PINNED, DEVICE };

constexpr size_t MEMORY = size_t(16) << 30;
constexpr int VERSION = CUDA_MAJOR * 1000 + (CUDA_MAJOR == 12 ? 80 : 30);

struct Dim3 { unsigned x, y, z; };
struct Launch { Dim3 grid, block; size_t shared_memory; Stream* stream; };
struct PointerAttributes { Memory type; int device; const void *on_device, *on_host; };
struct Block { size_t size; Memory type; int device; };
struct Event { Place place; };

struct Properties {
    char name[256], uuid[16], luid[16];
    size_t memory, shared_memory_per_block;
    int registers_per_block, warp_size;
    size_t pitch;
    int threads_per_block, block[3], grid[3];
    size_t constant_memory;
    int major, minor;
    char textures[CUDA_MAJOR == 12 ? 20 : 16];
    int processors;
    char surfaces[CUDA_MAJOR == 12 ? 232 : 216];
    int threads_per_processor;
    char rest[400];
};
static_assert(sizeof(Properties) == (CUDA_MAJOR == 12 ? 1032 : 1008));

std::mutex lock;
auto& blocks = *new std::map<const char*, Block, std::greater<>>;
thread_local Launch configured;

int allocate(void** pointer, size_t size, Memory type) {
    if (size > MEMORY) return OUT_OF_MEMORY;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *pointer = mmap(nullptr, size + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (*pointer == MAP_FAILED) return OUT_OF_MEMORY;
    std::lock_guard held(lock);
    blocks[static_cast<char*>(*pointer)] = {size + 1, type, current_device()};
    return fault();
}

int release(void* pointer) {
    if (!pointer || wait_for_device()) return fault();
    std::lock_guard held(lock);
    auto block = blocks.extract(static_cast<char*>(pointer));
    if (block) munmap(pointer, block.mapped().size);
    return 0;
}

Block block_of(const void* pointer) {
    auto address = static_cast<const char*>(pointer);
    std::lock_guard held(lock);
    auto below = blocks.lower_bound(address);
    bool is_inside = below != blocks.end() && address < below->first + below->second.size;
    return is_inside ? below->second : Block{0, PAGEABLE, -2};
}

int queue(Stream* stream, std::function<void()> act = [] {}) {
    launch(stream, {{[act] { return act(), true; }}});
    return fault();
}

// A copy from pageable memory is staged at once. One to pageable memory blocks the caller.
int copy(void* to, const void* from, size_t size, Stream* stream) {
    if (block_of(from).type == PAGEABLE) {
        auto bytes = static_cast<const char*>(from);
        std::vector staged(bytes, bytes + size);
        queue(stream, [=] { memcpy(to, staged.data(), size); });
    } else {
        queue(stream, [=] { memmove(to, from, size); });
    }
    return block_of(to).type == PAGEABLE ? wait_for(stream) : fault();
}

Place place_of(Event* event) { return std::atomic_load(&event->place); }

int mark(Event* event, Stream* stream) {
    std::atomic_store(&event->place, record(stream));
    return fault();
}

int describe_capture(Stream* stream, int* status, unsigned long long* id, Graph** graph,
                     void** dependencies, size_t* count) {
    Graph* capture = capture_of(stream);
    *status = capture != nullptr;
    if (id) *id = capture ? capture->id : 0;
    if (graph) *graph = capture;
    if (dependencies) *dependencies = nullptr;
    if (count) *count = 0;
    return 0;
}

int not_supported() { return NOT_SUPPORTED; }

}  // namespace

#define ALSO_NAMED(alias_name, name) int alias_name() __attribute__((alias(#name)));

extern "C" {

// Devices and errors.

int cudaGetDeviceCount(int* count) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    *count = visible && !*visible ? 0 : DEVICES;
    return *count ? 0 : NO_DEVICE;
}

int cudaGetDevice(int* device) { return *device = current_device(), 0; }
int cudaDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cudaRuntimeGetVersion(int* version) { return *version = VERSION, 0; }
int cudaDeviceGetAttribute(int* value, int, int) { return *value = 0, 0; }
int cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 0, 0; }
int cudaDeviceGetStreamPriorityRange(int* low, int* high) { return *low = 0, *high = -3, 0; }
int cudaGetLastError() { return fault(); }
int cudaPeekAtLastError() { return fault(); }
int cudaDeviceSynchronize() { return wait_for_device(); }

int cuDevicePrimaryCtxRetain(intptr_t* context, int device);

int cudaSetDevice(int device) {
    if (device < 0 || device >= DEVICES) return INVALID_DEVICE;
    intptr_t context;
    return cuDevicePrimaryCtxRetain(&context, current_device() = device);
}

int cudaGetDeviceProperties(Properties* properties, int device) {
    *properties = {"Stand-in GPU", {char(device + 1)}, {}, MEMORY, 48 << 10, 1 << 16, 32, 1u << 31,
                   1024, {1024, 1024, 64}, {0x7fffffff, 65535, 65535}, 1 << 16, 9, 0, {}, 132,
                   {}, 2048};
    return 0;
}
ALSO_NAMED(cudaGetDeviceProperties_v2, cudaGetDeviceProperties)

int cudaDeviceGetPCIBusId(char* text, int size, int device) {
    return snprintf(text, size, "0000:%02x:00.0", device + 1), 0;
}

const char* cudaGetErrorString(int error) {
    switch (error) {
        case 0: return "no error";
        case OUT_OF_MEMORY: return "out of memory";
        case INVALID_DEVICE: return "invalid device ordinal";
        case NOT_READY: return "device not ready";
        case ILLEGAL_ADDRESS: return "an illegal memory access was encountered";
        case ASSERT: return "device-side assert triggered";
        default: return "operation not supported";
    }
}

const char* cudaGetErrorName(int error) {
    switch (error) {
        case 0: return "cudaSuccess";
        case OUT_OF_MEMORY: return "cudaErrorMemoryAllocation";
        case INVALID_DEVICE: return "cudaErrorInvalidDevice";
        case NOT_READY: return "cudaErrorNotReady";
        case ILLEGAL_ADDRESS: return "cudaErrorIllegalAddress";
        case ASSERT: return "cudaErrorAssert";
        default: return "cudaErrorNotSupported";
    }
}

int cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long, int* status) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!*function) *function = reinterpret_cast<void*>(not_supported);
    if (status) *status = 0;
    return 0;
}

int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                     unsigned long long flags, int* status) {
    return cudaGetDriverEntryPoint(name, function, flags, status);
}

// Memory.

int cudaMalloc(void** pointer, size_t size) { return allocate(pointer, size, DEVICE); }
int cudaHostAlloc(void** pointer, size_t size) { return allocate(pointer, size, PINNED); }
int cudaMallocHost(void** pointer, size_t size) { return allocate(pointer, size, PINNED); }
int cudaFree(void* pointer) { return release(pointer); }
int cudaFreeHost(void* pointer) { return release(pointer); }
int cudaMemGetInfo(size_t* free, size_t* total) { return *free = *total = MEMORY, 0; }

int cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
    Block block = block_of(pointer);
    *attributes = {block.type, block.device, pointer, pointer};
    return 0;
}

int cudaMemcpyAsync(void* to, const void* from, size_t size, int, Stream* stream) {
    return copy(to, from, size, stream);
}

int cudaMemcpy(void* to, const void* from, size_t size, int) {
    copy(to, from, size, nullptr);
    return wait_for(static_cast<Stream*>(nullptr));
}

int cudaMemsetAsync(void* to, int byte, size_t size, Stream* stream) {
    return queue(stream, [=] { memset(to, byte, size); });
}

int cudaMemset(void* to, int byte, size_t size) { return cudaMemsetAsync(to, byte, size, nullptr); }

// Streams and events.

int cudaStreamCreate(Stream** stream) { return *stream = new_stream(), 0; }
ALSO_NAMED(cudaStreamCreateWithFlags, cudaStreamCreate)
ALSO_NAMED(cudaStreamCreateWithPriority, cudaStreamCreate)
int cudaStreamGetPriority(Stream*, int* priority) { return *priority = 0, 0; }
int cudaStreamQuery(Stream* stream) { return is_idle(stream) || fault() ? fault() : NOT_READY; }
int cudaStreamSynchronize(Stream* stream) { return wait_for(stream); }
DOES_NOTHING(cudaStreamDestroy)

int cudaStreamWaitEvent(Stream* stream, Event* event) {
    wait_on_stream(stream, place_of(event));
    return fault();
}

int cudaEventCreate(Event** event) { return *event = new Event, 0; }
ALSO_NAMED(cudaEventCreateWithFlags, cudaEventCreate)
int cudaEventDestroy(Event* event) { return delete event, 0; }
int cudaEventRecord(Event* event, Stream* stream) { return mark(event, stream); }
int cudaEventRecordWithFlags(Event* event, Stream* stream) { return mark(event, stream); }
int cudaEventSynchronize(Event* event) { return wait_for(place_of(event)); }

int cudaEventQuery(Event* event) {
    Place place = place_of(event);
    return !place || place->graph || place->reached || fault() ? fault() : NOT_READY;
}

int cudaEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    if (int error = cudaEventQuery(end)) return error;
    *milliseconds = (place_of(end)->time - place_of(start)->time) * 1000;
    return 0;
}

// Kernels. Each takes its place in the queue, and does nothing.

int cudaLaunchKernel(void*, Dim3, Dim3, void**, size_t, Stream* stream) { return queue(stream); }
int __cudaLaunchKernel(void*, Dim3, Dim3, void**, size_t, Stream* stream) { return queue(stream); }
int cudaLaunchKernelExC(const Launch* launch) { return queue(launch->stream); }
int __cudaGetKernel(void** kernel, void* function) { return *kernel = function, 0; }

int cudaLaunchHostFunc(Stream* stream, void (*function)(void*), void* argument) {
    return queue(stream, [=] { function(argument); });
}

int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_memory, Stream* stream) {
    configured = {grid, block, shared_memory, stream};
    return 0;
}

int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_memory, Stream** stream) {
    *grid = configured.grid;
    *block = configured.block;
    *shared_memory = configured.shared_memory;
    *stream = configured.stream;
    return 0;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count) { return *count = 1, 0; }
ALSO_NAMED(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
           cudaOccupancyMaxActiveBlocksPerMultiprocessor)

void* __cudaRegisterFatBinary(void* binary) { return binary; }
DOES_NOTHING(__cudaRegisterFatBinaryEnd)
DOES_NOTHING(__cudaRegisterFunction)
DOES_NOTHING(__cudaRegisterVar)
DOES_NOTHING(__cudaUnregisterFatBinary)
DOES_NOTHING(cudaFuncSetAttribute)

// Graphs. They are never freed, so a graph is its own executable.

int cudaStreamBeginCapture(Stream* stream) { return begin_capture(stream), 0; }
int cudaStreamEndCapture(Stream* stream, Graph** graph) { return *graph = end_capture(stream), 0; }
int cudaStreamIsCapturing(Stream* stream, int* status) { return *status = !!capture_of(stream), 0; }
int cudaGraphGetNodes(Graph* graph, void**, size_t* count) {
    return *count = graph->steps.size(), 0;
}
int cudaGraphInstantiate(Graph** executable, Graph* graph) { return *executable = graph, 0; }
ALSO_NAMED(cudaGraphInstantiateWithFlags, cudaGraphInstantiate)
int cudaGraphLaunch(Graph* graph, Stream* stream) { return launch(stream, graph->steps), fault(); }
int cudaUserObjectCreate(void** object, void* payload) { return *object = payload, 0; }
DOES_NOTHING(cudaUserObjectRelease)
DOES_NOTHING(cudaGraphRetainUserObject)
DOES_NOTHING(cudaGraphDestroy)
DOES_NOTHING(cudaGraphExecDestroy)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)

int cudaStreamGetCaptureInfo_v2(Stream* stream, int* status, unsigned long long* id, Graph** graph,
                                void** dependencies, size_t* count) {
    return describe_capture(stream, status, id, graph, dependencies, count);
}

int cudaStreamGetCaptureInfo(Stream* stream, int* status, unsigned long long* id, Graph** graph,
                             void** dependencies, void** /* edges */, size_t* count) {
    return describe_capture(stream, status, id, graph, dependencies, count);
}

}  // extern "C"
