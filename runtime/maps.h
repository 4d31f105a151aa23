// Reading and clearing a map from user space.
#pragma once

#include "runtime/program.h"

// The storage of one @map. It outlives the programs that use it.
typedef struct {
    Arena *arena;
    MapPlan plan;
    int cells, pages; // descriptors, or -1
    int cpus;
    char *memory; // the cells
    MapHeader *header;
    int read_error;      // that cut a reading short, and has not been reported
    bool is_written;     // a program that can write to it may be running
    uint64_t settled;    // no program is still writing to a generation before this
    struct Ended *ended; // map_prints.c's
} MapStore;

typedef struct {
    const char *key;
    uint64_t *value;
} Row;

// A map's contents at one moment.
typedef struct {
    const char *name;
    const Type *key, *value;
    Strings key_names;
    VEC(Row) rows;
    uint64_t top, divisor; // 0 for all, and for none
    bool largest_first;
    bool is_additive; // as in its plan
} MapView;

// Sorted rows point all over memory, so a loop over many of them should fetch ahead.
static inline void prefetch_rows(const MapView *view, const Row *row)
{
    const Row *ahead = row + 8 < view->rows.at + view->rows.count ? row + 8 : row;
    __builtin_prefetch(ahead->key);
    __builtin_prefetch(ahead->value);
}

// The generations from `first` to just before `end`.
typedef struct {
    uint64_t first, end;
} Generations;

// Those that can yet be printed.
Generations map_kept_generations(const MapStore *store);
MapView map_view(const MapStore *store);
// The rows are copies, in `arena`.
MapView map_read(Arena *arena, MapStore *store, uint64_t generation);
MapView map_read_generations(Arena *arena, MapStore *store, Generations wanted);
// Of a row that one of those has read: the words that its table knows it by, and their first.
const uint64_t *row_table_key(const MapPlan *plan, const Row *row);
uint64_t row_generation(const MapPlan *plan, const Row *row);
// No program may still be using a generation before `end`.
void map_empty_tallies(MapStore *store, uint64_t end);
// Adds one row's value into another's. Returns false if the map's values are not of that kind.
bool map_view_merge(const MapView *view, uint64_t *into, const uint64_t *from);
// map_order.c
// Sorts the rows as bpftrace does, and drops those that `top` leaves out.
void map_view_sort(Arena *arena, MapView *view);
