// Searching a table's chains, which also takes out the deleted and stale entries on the way.
#pragma once

#include "bpf/heap.h"

// A link costs the verifier less where nothing is reused.
enum { LINKS_PER_STEP = 2, LASTING_LINKS_PER_STEP = 4 };

typedef enum { FOUND, ABSENT, SEARCHING, PASSED } Search;

// An entry as it was at one moment in its chain.
typedef struct {
    TableEntry *entry;
    TablePlace place;
    __u64 link, state, value;
} Sighting;

// Keys that differ only in the last bits have their heads side by side, since ids come in runs.
INLINE TablePlace head_of(const MapHeader *table, const __u64 *key)
{
    __u64 hash = table->seed, neighbour = 0;
#pragma unroll
    for (__u64 i = 0; i < MOST_KEY_WORDS; i++) {
        if (i < key_words()) {
            hash = ((hash + neighbour * 0xd6e8feb86659fd93) ^ key[i] / NEIGHBOURS) *
                   0x9e3779b97f4a7c15;
            neighbour = key[i] % NEIGHBOURS;
            hash ^= hash >> 32;
        }
    }
    return table->heads + ((hash * 0xd6e8feb86659fd93) >> table->head_shift ^ neighbour);
}

INLINE void start_over(TableRequest *request)
{
    request->previous = 0;
}

// The generation is read first: a reader announces itself before it picks one.
INLINE bool is_stale(const MapHeader *table, __u64 generation)
{
    if (!table_has(TABLE_HAS_GENERATIONS) || generation >= SHARED(table->generation))
        return false;
    return !SHARED(table->readers) || generation < SHARED(table->first_unharvested) ||
           generation < SHARED(table->first_read);
}

INLINE bool mark(TableEntry *entry, __u64 link)
{
    return swap(&entry->link, link, relink(link, link) | LINK_MARKED);
}

// Points the link that the request followed past a marked entry.
INLINE bool unlink(TableRequest *request, TablePlace next)
{
    TableEntry *previous = entry_at(request->previous);
    __u64 link = relink(request->seen, next);
    if (!previous || !swap(&previous->link, request->seen, link)) {
        start_over(request);
        return false;
    }

    if (request->previous == request->head)
        request->head_seen = link;
    request->seen = link;
    return true;
}

INLINE __u64 key_difference(const TableRequest *request, TableEntry *entry)
{
    __u64 difference = 0;
#pragma unroll
    for (__u64 i = 0; i < MOST_KEY_WORDS; i++)
        if (i < key_words())
            difference |= SHARED(entry->words[i]) ^ request->key[i];
    return difference;
}

INLINE bool link_is_unchanged(const TableRequest *request)
{
    TableEntry *previous = entry_at(request->previous);
    return previous && SHARED(previous->link) == request->seen;
}

INLINE Search follow_link(MapHeader *table, TableRequest *request, Sighting *sighting)
{
    TablePlace place = request->seen;
    TableEntry *entry = place ? entry_at(place) : NULL;
    if (!entry)
        return ABSENT;

    __u64 link = SHARED(entry->link), state = SHARED(entry->state);
    __u64 generation = SHARED(entry->words[0]), value = SHARED(*value_of(entry));
    __u64 difference = key_difference(request, entry);

    if (table_has(TABLE_RECYCLES)) {
        if (!link_is_unchanged(request)) {
            start_over(request);
            return SEARCHING;
        }
        if (link & LINK_MARKED) {
            if (unlink(request, link))
                request->garbage = place;
            return SEARCHING;
        }
        if (is_stale(table, generation)) {
            mark(entry, link);
            return SEARCHING;
        }
    }

    if (!difference && !request->is_purging) {
        *sighting = (Sighting){
            .entry = entry, .place = place, .link = link, .state = state, .value = value};
        return FOUND;
    }
    request->previous = place;
    request->seen = link;
    return PASSED;
}

INLINE Search search(MapHeader *table, TableRequest *request, Sighting *sighting)
{
    if (!request->previous) {
        if (!request->is_purging)
            request->head = head_of(table, request->key);
        TableEntry *head = in_cells(8ULL * request->head);
        if (!head)
            return SEARCHING;
        request->previous = request->head;
        request->seen = request->head_seen = SHARED(head->link);
    }

#pragma unroll
    for (int i = 0; i < LASTING_LINKS_PER_STEP; i++) {
        if (i == LINKS_PER_STEP && table_has(TABLE_RECYCLES))
            break;
        Search found = follow_link(table, request, sighting);
        if (found != PASSED)
            return found;
    }
    return SEARCHING;
}

// Has the request go through a chain to its end, before anything else.
INLINE void purge(TableRequest *request, TablePlace head)
{
    request->head = head;
    request->is_purging = true;
    start_over(request);
}
