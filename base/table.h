// A hash table from byte strings to pointers. Keys are not copied: they must outlive the table.
#pragma once

#include "base/arena.h"

typedef struct TableSlot TableSlot;

typedef struct {
    TableSlot *slots;
    size_t count, capacity;
} Table;

void *table_get_bytes(const Table *table, const void *key, size_t size);
void *table_get(const Table *table, const char *key);

// The place of the key's value, which holds NULL if the key is new. Valid until the next insertion.
void **table_place_bytes(Arena *arena, Table *table, const void *key, size_t size);
void **table_place(Arena *arena, Table *table, const char *key);

// Adds the key, and returns whether it was new.
bool table_add(Arena *arena, Table *table, const char *key);
