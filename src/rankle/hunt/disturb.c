/* Carries out the plan on the board: whether a thread pauses at a site, and for how long.
 * A pause is all that is ever done to the job, and a busy host could have done the same. */
#include "board.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct board *board;
PER_THREAD int import_depth;
PER_THREAD int is_inside;

static int32_t rank = -1;
static uint32_t process; /* Its rank if it has one, so that a replay picks the same ranks. */
static _Atomic uint32_t threads_started;
static PER_THREAD uint32_t thread;
static PER_THREAD uint64_t random_state;

uint64_t hash_text(const char *text) {
    uint64_t hash = 0;
    while (*text) {
        hash = mix(hash, (unsigned char)*text++);
    }
    return hash;
}

uint64_t next_random(void) {
    if (!random_state) {
        random_state = mix(mix(board->seed, process), thread);
    }
    return mix(random_state += 0x9e3779b97f4a7c15u, 1);
}

uint32_t number_new_thread(void) { return ++threads_started; }
void become_thread(uint32_t number) { thread = number; }
int has_threads(void) { return threads_started > 0; }

static int64_t micros_into_run(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000 - board->began;
}

/* The bare system call is no cancellation point, and no sanitizer takes it for synchronisation. */
void sleep_micros(uint32_t micros) {
    struct timespec time = {micros / 1000000, micros % 1000000 * 1000};
    syscall(SYS_nanosleep, &time, NULL);
}

struct site *find_site(uint64_t key) {
    key |= 1;
    for (uint64_t slot = key >> 1, tries = 0; tries < SITES; slot++, tries++) {
        struct site *site = &board->sites[slot % SITES];
        uint64_t found = site->key;
        if (!found && board->sites_used >= MOST_SITES) {
            return NULL;
        }
        if (found == key || (!found && atomic_compare_exchange_strong(&site->key, &found, key)) ||
            found == key) {
            return site;
        }
    }
    return NULL;
}

/* Counts a visit. For the first, returns TEXT_PER_SITE bytes in which to describe the site. */
char *begin_description(struct site *site) {
    if (site->visits++) {
        return NULL;
    }
    board->order[board->sites_used++ % SITES] = site - board->sites + 1;
    if (board->text_used >= TEXT_BYTES - 64 * TEXT_PER_SITE) {
        return NULL;
    }
    site->text = (board->text_used += TEXT_PER_SITE) % (TEXT_BYTES - TEXT_PER_SITE);
    return board->text + site->text;
}

/* Halves 1 and 2 are sure to part two threads, or two ranks, that follow each other. */
static int is_in_half(uint32_t half, uint32_t of_thread) {
    if (half == 1 || half == 2) {
        return (process + of_thread + half) & 1;
    }
    return !half || mix(mix(half, process), of_thread) & 1;
}

static uint32_t planned(struct site *site) {
    if (!site->micros || site->pauses >= site->most || site->visits <= site->skip ||
        !is_in_half(site->half, thread) || next_random() >> 33 >= site->chance) {
        return 0;
    }
    /* Two threads that pause for equally long would keep their order. */
    return site->micros / 2 + next_random() % (site->micros / 2 + 1);
}

static uint32_t starved(void) {
    if (!board->starve_until ||
        !is_in_half(board->starve_half, board->starve_whole_ranks ? 0 : thread)) {
        return 0;
    }
    int64_t now = micros_into_run();
    return board->starve_from <= now && now < board->starve_until ? board->starve_until - now : 0;
}

/* How long this thread is to pause at this visit. Mostly 0. */
uint32_t pause_for(struct site *site) {
    uint32_t micros = planned(site);
    if (micros || (micros = starved())) {
        site->pauses++;
        site->last_pause = micros_into_run();
        site->last_micros = micros;
        site->last_rank = rank;
        site->last_thread = thread;
    }
    return micros;
}

static void in_forked_child(void) {
    process = board->processes++;
    threads_started = thread = random_state = 0;
}

__attribute__((constructor)) static void start(void) {
    int saved_errno = errno;
    const char *path = getenv("RANKLE_BOARD");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    struct stat facts;
    struct board *mapped = MAP_FAILED;
    if (file >= 0 && fstat(file, &facts) == 0 && facts.st_size == sizeof *mapped) {
        mapped = mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (file >= 0) {
        close(file);
    }
    if (mapped != MAP_FAILED) {
        for (const char *name = mapped->text; rank < 0 && *name; name += strlen(name) + 1) {
            const char *value = getenv(name);
            rank = value ? atoi(value) : -1;
        }
        uint32_t number = mapped->processes++;
        process = rank >= 0 ? (uint32_t)rank : number;
        board = mapped;
        pthread_atfork(NULL, NULL, in_forked_child);
    }
    errno = saved_errno;
}
