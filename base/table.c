#include "base/table.h"

#include <string.h>

struct TableSlot {
    const void *key;
    void *value;
    uint32_t size, hash;
};

static uint32_t hash_bytes(const char *key, size_t size)
{
    uint64_t hash = size;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        if (size - at >= 8)
            memcpy(&word, key + at, 8);
        else
            memcpy(&word, key + at, size - at);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 29;
    }
    return (hash * 0x9e3779b97f4a7c15) >> 32;
}

static TableSlot *find_slot(const Table *table, const void *key, size_t size, uint32_t hash)
{
    for (size_t index = hash;; index++) {
        TableSlot *slot = &table->slots[index & (table->capacity - 1)];
        if (!slot->key ||
            (slot->hash == hash && slot->size == size && !memcmp(slot->key, key, size)))
            return slot;
    }
}

static void enlarge(Arena *arena, Table *table)
{
    Table old = *table;
    table->capacity = old.capacity ? old.capacity * 4 : 16;
    table->slots = arena_alloc(arena, table->capacity * sizeof(TableSlot));
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].key)
            *find_slot(table, old.slots[i].key, old.slots[i].size, old.slots[i].hash) =
                old.slots[i];
}

void *table_get_bytes(const Table *table, const void *key, size_t size)
{
    return table->count ? find_slot(table, key, size, hash_bytes(key, size))->value : NULL;
}

void *table_get(const Table *table, const char *key)
{
    return table_get_bytes(table, key, strlen(key));
}

void **table_place_bytes(Arena *arena, Table *table, const void *key, size_t size)
{
    if (table->count * 4 >= table->capacity * 3)
        enlarge(arena, table);
    uint32_t hash = hash_bytes(key, size);
    TableSlot *slot = find_slot(table, key, size, hash);
    if (!slot->key) {
        *slot = (TableSlot){.key = key, .size = size, .hash = hash};
        table->count++;
    }
    return &slot->value;
}

void **table_place(Arena *arena, Table *table, const char *key)
{
    return table_place_bytes(arena, table, key, strlen(key));
}

bool table_add(Arena *arena, Table *table, const char *key)
{
    void **place = table_place(arena, table, key);
    bool fresh = !*place;
    *place = (void *)key;
    return fresh;
}
