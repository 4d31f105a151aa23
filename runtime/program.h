// A compiled program: BPF objects, and a manifest of what they use. It is plain data, so running
// it needs neither the tree nor LLVM.
#pragma once

#include "base/config.h"
#include "base/format.h"
#include "base/names.h"
#include "bpf/table.h"
#include "probes/probe.h"
#include "system/perf.h"

// Code refers to a Storage by these symbols, followed by its index.
#define STORAGE_SYMBOL "storage."
#define DATA_SYMBOL "data."
#define COOKIE_SYMBOL "site.cookie"
#define TABLE_SYMBOL "table_" // then an operation, a dot, and the index of a TableCode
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
    uint64_t reader_asleep, events, snapshots, more_padding[5];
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

// How a map is stored. The class follows from what the script does with it.
typedef enum {
    // One slot, or one for each CPU, for a map with no key that is never cleared while probes run.
    // Nothing moves, and its value is one word, an aggregation, or written only by `begin` and
    // `end`.
    MAP_CELL,
    // A table (bpf/table.h) that only grows. An entry is its key's for good, so nobody holds one.
    MAP_LASTING,
    // A table whose entries are deleted, cleared, evicted or given new boxes, and then used again.
    MAP_RECYCLING,
} MapClass;

// The two storages that maps live in: an array of one value, and a hash of pages by number.
typedef struct {
    int cells, pages;
    uint32_t page_bytes;
} Heap;

// A copy of bpf/table.c, for all the tables that have these in common.
typedef struct {
    Heap heap;
    uint32_t traits, key_words;
} TableCode;

// The first word of a cell's slot, or a tally's (codegen/tallies.c).
enum { SLOT_EMPTY, SLOT_FULL, SLOT_CLAIMED };

typedef struct {
    const char *name;
    const Type *key, *value;
    Strings key_names;
    MapClass class;
    uint32_t traits, key_words, value_size;
    size_t code;
    int loss_counters[LOSS_KINDS];

    Heap heap;
    MapHeader *header;                 // as it is to begin with
    uint32_t header_offset, end;       // of its part of the cells
    uint32_t key_offset, value_offset; // in an entry
    uint32_t first_slot, slots, slot_size;
    uint32_t cpu_stride; // 0 if the CPUs share the slots

    bool has_digest;         // the table's key is a digest, and the key itself follows the value
    bool is_additive;        // nothing is assigned to it, so two of its values can be added up
    bool prints_every_clear; // so a generation that ends unprinted was meant to be printed
} MapPlan;

typedef struct {
    const Type *type;
    uint32_t offset; // 0 for a value of varying size: those follow the rest, each padded to 8 bytes
    const char *constant; // a string that is not in the record at all
    const char *name;
} RecordField;

typedef struct {
    uint64_t action;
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
    int loss_counter; // of the records that the output had no room for
} Action;

// The fields of a default line's record, of one that prints a map, and of a snapshot's row.
enum { EVENT_TIME, EVENT_PID, EVENT_TID, EVENT_NAME, EVENT_FAULTS, EVENT_COMM, EVENT_FETCHES };
enum { MAP_SUBJECT, MAP_TOP, MAP_DIVISOR, MAP_FIELDS };
enum { ROW_SNAPSHOT, ROW_VALUE, ROW_KEY };

typedef enum {
    PRINT_LATER,        // a generation, as it is when the runtime gets to it
    PRINT_BEFORE_CLEAR, // the same, once the clause has had time to end it
    PRINT_ENDED,        // a generation that the print itself has ended
    PRINT_SNAPSHOT,     // the rows that were sent before
} PrintKind;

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
    int hit_counter;             // or -1
    int run_counter;             // a storage, in a program that a perf event runs
    VEC(const MapPlan *) frozen; // for each run of a timer's clause (codegen/frozen.c)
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
    VEC(TableCode) table_codes;
    VEC(Action *) actions;
    VEC(Counter) counters;
    VEC(Unit) units, watchers;
    size_t probe_count;
} Program;
