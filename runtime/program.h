// A compiled program: BPF objects, and a manifest of what they use. It is plain data, so running
// it needs neither the tree nor LLVM.
#pragma once

#include "base/config.h"
#include "base/format.h"
#include "base/names.h"
#include "probes/probe.h"
#include "system/perf.h"

// Code refers to a Storage by these symbols, followed by its index.
#define STORAGE_SYMBOL "storage."
#define DATA_SYMBOL "data."
#define COOKIE_SYMBOL "site.cookie"
#define GUARD_BEGIN "bpf_preempt_disable"
#define GUARD_END "bpf_preempt_enable"

// A kernel map.
typedef struct {
    const char *name;
    enum bpf_map_type type;
    uint32_t key_size, value_size, entries, flags;
    const void *contents;   // of the first value
    bool per_load;          // each loaded copy of a program has its own
    bool is_of_session;     // all of a session's programs share the one of this name
    const PerfEvent *event; // fills a perf event array
    bool event_follows_task;
    const char *path; // of the cgroup that fills a cgroup array
} Storage;

enum { STORAGE_STATE, STORAGE_RING, NO_STORAGE = -1 };

// The memory that the programs and the runtime share.
typedef struct {
    uint64_t live; // set after the last attach, so that all probes start and stop together
    uint64_t start_time, child, exit_request;
    uint64_t zero, padding[3];
    uint64_t reader_asleep, events, more_padding[6];
    uint64_t counters[];
} State;

#define EXIT_REQUESTED (1ULL << 32) // above the exit code

// The storages of codegen/watchers.c that the runtime uses too.
#define FOLLOWED_STORAGE "followed"     // a bit for each process id
#define EPOCH_ENDS_STORAGE "epoch_ends" // the time, by a user stack's header
#define MACHINE_STORAGE "machine"

enum { MOST_PROCESS_IDS = 1 << 22 }; // PID_MAX_LIMIT

typedef struct {
    uint64_t pid_namespace;
    uint64_t module_loads, module_epoch, module_was_freed;
} MachineState;

// A print and clear that was put off, because too many waited.
typedef struct {
    uint64_t is_due, top, divisor;
} OwedPrint;

// The start of a map's cells. After it come `slots` slots for each CPU, or one slot for all, and
// then the shared slots.
typedef struct {
    uint64_t generation; // `clear` starts a new one; each key begins with its own
    uint64_t reaped;     // the runtime has removed all generations before this
    uint64_t spilled;    // there are keys in the overflow
    OwedPrint owed;
    uint64_t padding[2];
    uint64_t counts[8]; // of keys, by generation
} MapHeader;

// A slot's first word.
enum { SLOT_EMPTY, SLOT_FULL, SLOT_CLAIMED };

// A shared slot holds each word of its key XORed with this, so that 0 can mean "not yet written".
#define SHARED_KEY_MASK 0x5bd1e9955bd1e995

// How one @map is stored. docs/architecture.md has the reasons.
typedef struct {
    const char *name;
    const Type *key, *value;
    Strings key_names;
    int cells, reserve, overflow; // storages
    // A slot is a word that says it is in use, the hash key, and the value.
    uint32_t slots, slot_size, cpu_stride; // `cpu_stride` is 0 if the CPUs share a slot
    uint32_t shared_slots, shared_offset; // where keys live if there is room, instead of the hashes
    uint32_t hash_key_size, value_size, entry_size;
    uint64_t capacity;
    bool has_generations, is_counted, is_observed;
    bool avoids_reserve; // once there are keys in the overflow
    bool is_additive;    // nothing is assigned to it, so the values of two keys can be added up
    bool has_digest;     // the hash key is a digest, and the key itself follows the value
} MapPlan;

typedef struct {
    const Type *type;
    uint32_t offset; // 0 for a value of varying size: those follow the rest, each padded to 8 bytes
    const char *constant; // a string that is not in the record at all
    const char *name;
} RecordField;

typedef struct {
    uint32_t action, cpu;
} RecordHeader;

// What the runtime does with one kind of record.
typedef struct {
    const char *handler; // a row of runtime/handlers.c
    Span span;
    VEC(RecordField) fields;
    uint32_t number, fixed_size;
    Format format;
    const char *text;
    const MapPlan *map;
    unsigned flags;
} Action;

// The fields of a default line's record, and of one about a whole map.
enum { EVENT_TIME, EVENT_PID, EVENT_TID, EVENT_NAME, EVENT_FAULTS, EVENT_COMM, EVENT_FETCHES };
enum { MAP_GENERATION, MAP_TOP, MAP_DIVISOR, MAP_FIELDS };

enum { PRINT_SNAPSHOT = 1, PRINT_THEN_CLEAR = 2, PRINT_THEN_ZERO = 4, PRINT_BEFORE_CLEAR = 8 };

// Something that can go wrong while a probe runs. The state counts how often it did.
typedef struct {
    const char *kind, *subject, *message;
    Span span;
} Counter;

// How often the program of a `bench` clause runs its action.
enum { BENCH_REPEATS = 1000 };

// One BPF program.
typedef struct {
    const char *function, *entry_function;
    const Mechanism *mechanism;
    Sites sites;
    size_t clause;
    Span span, whole; // of the clause's probes, and of all of it
    bool uses_cookie, uses_scratch;
    int hit_counter; // or -1
    int run_counter; // a storage, in a program that a perf event runs
} Unit;

typedef struct {
    const void *bytes;
    size_t size;
} Object;

// A function that is already linked, from an object that libbpf has relocated.
typedef struct {
    const char *name;
    const struct bpf_insn *instructions;
    size_t count;
} ReadyFunction;

typedef struct {
    Config config;
    Names *names;
    VEC(Object) objects;
    VEC(ReadyFunction) ready;
    VEC(Storage) storages;
    VEC(MapPlan *) maps;
    VEC(Action *) actions;
    VEC(Counter) counters;
    VEC(Unit) units, watchers;
    size_t probe_count;
} Program;
