/* The board: one file that the hunt and every process of a run have mapped. The hunt writes the
 * plan on it, and the job writes what it met. board.py is the other end, field for field. */
#pragma once
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

enum { SITES = 1 << 14, MOST_SITES = SITES * 3 / 4, TEXT_BYTES = 16 << 20, TEXT_PER_SITE = 4096 };

struct site {
    _Atomic uint64_t key;
    /* The plan. */
    uint32_t chance; /* Of a pause at each visit, in units of 2^-31. */
    uint32_t micros;
    uint32_t most; /* Pauses in the whole run. */
    uint32_t half; /* Picks half of the threads, or with 0 all. */
    uint32_t skip; /* So many visits pass first. */
    uint32_t unused;
    /* What happened. */
    _Atomic uint32_t visits;
    _Atomic uint32_t pauses;
    uint32_t is_shared;
    uint32_t text; /* Where its description begins. */
    uint32_t last_pause; /* Microseconds into the run. */
    uint32_t last_micros;
    int32_t last_rank;
    uint32_t last_thread;
};

struct board {
    uint64_t seed;
    int64_t began; /* CLOCK_MONOTONIC, in microseconds. */
    double switch_interval;
    uint32_t starve_from, starve_until, starve_half, starve_whole_ranks;
    _Atomic uint32_t processes, text_used, sites_used;
    uint32_t unused;
    uint32_t order[SITES]; /* Slots plus one, as they were first visited. */
    struct site sites[SITES];
    /* The first TEXT_PER_SITE bytes name the variables that may hold a rank, each ended by 0. */
    char text[TEXT_BYTES];
};

extern struct board *board;
extern PER_THREAD int import_depth;
extern PER_THREAD int is_inside;

static inline uint64_t mix(uint64_t one, uint64_t other) {
    uint64_t value = (one ^ (one >> 29) ^ other) * 0x9e3779b97f4a7c15u + other;
    value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93u;
    return value ^ (value >> 32);
}

/* disturb.c */
uint64_t hash_text(const char *text);
uint64_t next_random(void);
struct site *find_site(uint64_t key);
char *begin_description(struct site *site);
uint32_t pause_for(struct site *site);
void sleep_micros(uint32_t micros);
uint32_t number_new_thread(void);
void become_thread(uint32_t number);
int has_threads(void);

/* disturb_python.c */
void enter_python_soon(void);
