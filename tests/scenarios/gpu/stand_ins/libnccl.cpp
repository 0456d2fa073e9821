// Stands in for NCCL 2.30.7. Ranks meet in a shared file of counters, and no data moves.
// A collective ends once every rank's stream has reached one of the same kind, size and root; a
// send or a receive, once the peer's stream has reached its counterpart. Set-up blocks the caller.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <random>
#include <string>

#include "driver.h"

using namespace gpu;

namespace {

enum Result { SUCCESS, CUDA_ERROR, SYSTEM_ERROR, INVALID_ARGUMENT = 4, REMOTE_ERROR = 6 };
// The first five index `seqNumber`.
enum Kind {
    BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE, ALL_TO_ALL, GATHER, SCATTER
};

constexpr int MOST_RANKS = 16, MOST_COMMUNICATORS = 256, NO_COLOR = -1;
constexpr uint64_t MAGIC = 0x0280028002800280;
constexpr size_t TYPE_SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
[[gnu::used]] const char BANNER[] = "NCCL version 2.30.7+cuda13.3";

struct UniqueId { uint64_t hash; char unused[120]; };

// A rank's latest values in a series that all ranks go through. None gets two ahead of another.
struct Series {
    std::atomic<uint64_t> length, values[2];

    uint64_t add(uint64_t value) {
        values[(length + 1) % 2] = value;
        return ++length;
    }
};

// The shared file.
struct Board {
    Bell bell;
    std::atomic<int> arrived;
    Series collectives[MOST_RANKS], splits[MOST_RANKS];
    std::atomic<uint64_t> sends[MOST_RANKS][MOST_RANKS], receives[MOST_RANKS][MOST_RANKS];
};

struct Private {
    Board* board;
    Place latest;  // NCCL runs a communicator's kernels in order, whatever their streams.
    std::atomic<bool> is_aborted;
};

}  // namespace

// The fields that a debugger reads are where the DWARF of 2.30.7's cu13 wheel has them.
struct ncclComm {
    uint64_t startMagic;
    Private own;
    char gap1[1181416 - 8 - sizeof(Private)];
    uint64_t commHash;
    int rank, nRanks, cudaDev, nvmlDev;
    char gap2[1184292 - 1181440];
    int asyncResult;
    char gap3[1191576 - 1184296];
    uint64_t seqNumber[5];
    char gap4[1199736 - 1191616];
    uint64_t endMagic;
};
static_assert(offsetof(ncclComm, cudaDev) == 1181432 && offsetof(ncclComm, endMagic) == 1199736);

// RAS's list, in which a slot may be null.
[[gnu::visibility("hidden"), gnu::used]] ncclComm** ncclComms;
[[gnu::visibility("hidden"), gnu::used]] int nNcclComms;

namespace {

// What a group has gathered for one communicator and stream. Its sends and receives all start
// before any of them is waited for.
struct Plan {
    ncclComm* comm;
    Stream* stream;
    Kernel starts, rest;
};

std::mutex lock;
thread_local int group_depth;
thread_local std::vector<Plan> plans;

uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

void list(ncclComm* comm, ncclComm* in_place_of) {
    std::lock_guard held(lock);
    if (!ncclComms) ncclComms = new ncclComm*[MOST_COMMUNICATORS]();
    ncclComm** slot = std::find(ncclComms, ncclComms + MOST_COMMUNICATORS, in_place_of);
    if (slot == ncclComms + MOST_COMMUNICATORS) return;
    *slot = comm;
    nNcclComms = std::max<int>(nNcclComms, slot - ncclComms + 1);
}

int bootstrapInit(ncclComm** made, uint64_t hash, int ranks, int rank) {
    if (ranks > MOST_RANKS || rank < 0 || rank >= ranks) return INVALID_ARGUMENT;
    const char* folder = getenv("SCENARIO_FOLDER");
    auto path = std::string(folder ? folder : "/tmp") + "/nccl-" + std::to_string(hash);
    int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, sizeof(Board))) return SYSTEM_ERROR;
    void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (memory == MAP_FAILED) return SYSTEM_ERROR;

    auto comm = new ncclComm();
    comm->startMagic = comm->endMagic = MAGIC;
    comm->commHash = hash;
    comm->rank = rank;
    comm->nRanks = ranks;
    comm->cudaDev = comm->nvmlDev = current_device();
    Board* board = comm->own.board = static_cast<Board*>(memory);
    if (++board->arrived == ranks) unlink(path.c_str());
    while (board->arrived < ranks) usleep(1000);
    list(*made = comm, nullptr);
    return SUCCESS;
}

int launch_plans() {
    if (group_depth) return SUCCESS;
    for (auto& [comm, stream, kernel, rest] : plans) {
        bool is_captured = capture_of(stream);
        kernel.insert(kernel.end(), rest.begin(), rest.end());
        if (!is_captured) wait_on_stream(stream, comm->own.latest);
        launch(stream, kernel);
        if (!is_captured) comm->own.latest = record(stream);
    }
    plans.clear();
    return fault() ? CUDA_ERROR : SUCCESS;
}

Plan& plan_for(ncclComm* comm, Stream* stream) {
    for (Plan& plan : plans)
        if (plan.comm == comm && plan.stream == stream) return plan;
    return plans.emplace_back(Plan{comm, stream});
}

Step announce(ncclComm* comm, std::function<void()> act) {
    return {[=] {
        if (!comm->own.is_aborted) act();
        ring(comm->own.board->bell);
        return true;
    }};
}

Step await(ncclComm* comm, std::function<bool()> condition) {
    return {[=] { return comm->own.is_aborted || condition(); }, &comm->own.board->bell};
}

// Calls are numbered as they run, not as they are queued, since a graph runs many times.
int collective(Kind kind, size_t count, int type, int root, ncclComm* comm, Stream* stream) {
    uint64_t signature = mix(mix(mix(1, kind), count * TYPE_SIZES[type]), root);
    Series* all = comm->own.board->collectives;
    auto number = std::make_shared<uint64_t>();
    auto agrees = [=](Series& peer) {
        return peer.length >= *number && peer.values[*number % 2] == signature;
    };
    Kernel& steps = plan_for(comm, stream).rest;
    steps.push_back(announce(comm, [=] { *number = all[comm->rank].add(signature); }));
    steps.push_back(await(comm, [=] { return std::all_of(all, all + comm->nRanks, agrees); }));
    if (kind <= ALL_REDUCE && !capture_of(stream)) comm->seqNumber[kind]++;
    return launch_plans();
}

int transfer(std::atomic<uint64_t>* mine, std::atomic<uint64_t>* theirs, ncclComm* comm,
             Stream* stream) {
    auto number = std::make_shared<uint64_t>();
    Plan& plan = plan_for(comm, stream);
    plan.starts.push_back(announce(comm, [=] { *number = ++*mine; }));
    plan.rest.push_back(await(comm, [=] { return *theirs >= *number; }));
    return launch_plans();
}

}  // namespace

extern "C" {

// A switch, for scenarios: every communicator reports this ncclResult_t from now on.
void standInFailCommunicators(int result) {
    std::lock_guard held(lock);
    for (int slot = 0; slot < nNcclComms; slot++)
        if (ncclComms[slot]) ncclComms[slot]->asyncResult = result;
}

// Communicators. None is ever freed, because a stream or a graph may still refer to it.

int ncclGetUniqueId(UniqueId* id) {
    std::random_device random;
    *id = {mix(uint64_t(random()) << 32, random())};
    return SUCCESS;
}

int ncclCommInitRank(ncclComm** comm, int ranks, UniqueId id, int rank) {
    return bootstrapInit(comm, id.hash, ranks, rank);
}

int ncclCommInitRankConfig(ncclComm** comm, int ranks, UniqueId id, int rank) {
    return bootstrapInit(comm, id.hash, ranks, rank);
}

int ncclCommInitRankScalable(ncclComm** comm, int ranks, int rank, int, UniqueId* ids) {
    return bootstrapInit(comm, ids->hash, ranks, rank);
}

int ncclCommSplit(ncclComm* parent, int color, int key, ncclComm** comm) {
    Series* all = parent->own.board->splits;
    uint64_t number = all[parent->rank].add(uint64_t(color) << 32 | uint32_t(key));
    int ranks = 0, rank = 0;
    for (int peer = 0; peer < parent->nRanks; peer++) {
        while (all[peer].length < number) usleep(1000);
        uint64_t choice = all[peer].values[number % 2];
        if (int(choice >> 32) != color) continue;
        ranks++;
        rank += std::pair(int(choice), peer) < std::pair(key, parent->rank);
    }
    *comm = nullptr;
    if (color == NO_COLOR) return SUCCESS;
    return bootstrapInit(comm, mix(mix(parent->commHash, number), color), ranks, rank);
}

int ncclCommFinalize(ncclComm* comm) { return wait_for(comm->own.latest) ? CUDA_ERROR : SUCCESS; }

int ncclCommDestroy(ncclComm* comm) {
    if (!comm) return SUCCESS;
    int result = ncclCommFinalize(comm);
    list(nullptr, comm);
    return result;
}

int ncclCommRevoke(ncclComm* comm) {
    comm->own.is_aborted = true;
    ring(comm->own.board->bell);
    return SUCCESS;
}

int ncclCommAbort(ncclComm* comm) {
    if (!comm) return SUCCESS;
    list(nullptr, comm);
    return ncclCommRevoke(comm);
}

int ncclGetVersion(int* version) { return *version = 23007, SUCCESS; }
int ncclCommCount(ncclComm* comm, int* ranks) { return *ranks = comm->nRanks, SUCCESS; }
int ncclCommUserRank(ncclComm* comm, int* rank) { return *rank = comm->rank, SUCCESS; }
int ncclCommCuDevice(ncclComm* comm, int* device) { return *device = comm->cudaDev, SUCCESS; }
int ncclCommGetAsyncError(ncclComm* comm, int* result) {
    return *result = comm->asyncResult, SUCCESS;
}
int ncclCommRegister(ncclComm*, void* buffer, size_t, void** handle) {
    return *handle = buffer, SUCCESS;
}
DOES_NOTHING(ncclCommDeregister)

const char* ncclGetLastError(ncclComm*) { return ""; }

const char* ncclGetErrorString(int result) {
    switch (result) {
        case SUCCESS: return "no error";
        case CUDA_ERROR: return "unhandled cuda error (run with NCCL_DEBUG=INFO for details)";
        case SYSTEM_ERROR: return "unhandled system error (run with NCCL_DEBUG=INFO for details)";
        case INVALID_ARGUMENT: return "invalid argument (run with NCCL_DEBUG=WARN for details)";
        case REMOTE_ERROR: return "remote process exited or there was a network error";
        default: return "unknown result code";
    }
}

// Operations. The unnamed arguments are the buffers, and how to reduce.

int ncclGroupStart() { return group_depth++, SUCCESS; }
int ncclGroupEnd() { return group_depth--, launch_plans(); }

int ncclAllReduce(void*, void*, size_t count, int type, int, ncclComm* comm, Stream* stream) {
    return collective(ALL_REDUCE, count, type, 0, comm, stream);
}

int ncclReduceScatter(void*, void*, size_t count, int type, int, ncclComm* comm, Stream* stream) {
    return collective(REDUCE_SCATTER, count, type, 0, comm, stream);
}

int ncclAllGather(void*, void*, size_t count, int type, ncclComm* comm, Stream* stream) {
    return collective(ALL_GATHER, count, type, 0, comm, stream);
}

int ncclAlltoAll(void*, void*, size_t count, int type, ncclComm* comm, Stream* stream) {
    return collective(ALL_TO_ALL, count, type, 0, comm, stream);
}

int ncclReduce(void*, void*, size_t count, int type, int, int root, ncclComm* comm,
               Stream* stream) {
    return collective(REDUCE, count, type, root, comm, stream);
}

int ncclBroadcast(void*, void*, size_t count, int type, int root, ncclComm* comm, Stream* stream) {
    return collective(BROADCAST, count, type, root, comm, stream);
}

int ncclBcast(void*, size_t count, int type, int root, ncclComm* comm, Stream* stream) {
    return collective(BROADCAST, count, type, root, comm, stream);
}

int ncclGather(void*, void*, size_t count, int type, int root, ncclComm* comm, Stream* stream) {
    return collective(GATHER, count, type, root, comm, stream);
}

int ncclScatter(void*, void*, size_t count, int type, int root, ncclComm* comm, Stream* stream) {
    return collective(SCATTER, count, type, root, comm, stream);
}

int ncclSend(void*, size_t, int, int peer, ncclComm* comm, Stream* stream) {
    Board& board = *comm->own.board;
    int me = comm->rank;
    return transfer(&board.sends[me][peer], &board.receives[peer][me], comm, stream);
}

int ncclRecv(void*, size_t, int, int peer, ncclComm* comm, Stream* stream) {
    Board& board = *comm->own.board;
    int me = comm->rank;
    return transfer(&board.receives[me][peer], &board.sends[peer][me], comm, stream);
}

}  // extern "C"
