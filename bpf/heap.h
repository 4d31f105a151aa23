// Places, links and pools: where a table's entries come from, and how they are held and given back.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_helpers.h>

#include "bpf/table.h"

#define INLINE static __always_inline
#define SHARED(word) (*(volatile __u64 *)&(word))

// The linker gives these their values, as runtime/linker.c lists them.
#define LINKED(type, name) \
    ({ \
        type linked; \
        asm volatile("%0 = " name " ll" : "=r"(linked)); \
        linked; \
    })

// Keeps the compiler from moving a bounds check to a copy of the value, which the verifier would
// miss.
#define PIN_DOWN(value) asm volatile("" : "+r"(value))

INLINE bool table_has(__u64 trait)
{
    return LINKED(__u64, "table.traits") & trait;
}

INLINE __u64 key_words(void)
{
    return LINKED(__u64, "table.key_words");
}

INLINE bool swap(__u64 *word, __u64 expected, __u64 value)
{
    return __sync_val_compare_and_swap(word, expected, value) == expected;
}

// What a link becomes when it is pointed at `next`.
INLINE __u64 relink(__u64 link, TablePlace next)
{
    return ((link | (LINK_TAG - 1)) + 1) | next;
}

INLINE void *in_cells(__u64 offset)
{
    PIN_DOWN(offset);
    if (offset > LINKED(__u64, "table.last_offset"))
        return NULL;
    return LINKED(char *, "table.cells") + offset;
}

INLINE __u32 page_of(TablePlace place)
{
    return (place & ~PLACE_IS_PAGED) >> PLACE_OFFSET_BITS;
}

// NULL only for a page that the kernel has not allocated. A head is an entry with just a link.
INLINE TableEntry *entry_at(TablePlace place)
{
    if (!(place & PLACE_IS_PAGED))
        return in_cells(8ULL * place);

    __u32 number = page_of(place);
    char *page = bpf_map_lookup_elem(LINKED(void *, "table.pages"), &number);
    __u64 offset = 8ULL * (place & ((1 << PLACE_OFFSET_BITS) - 1));
    PIN_DOWN(offset);
    if (!page || offset > TABLE_PAGE_BYTES - ENTRY_REACH)
        return NULL;
    return (TableEntry *)(page + offset);
}

INLINE __u64 *value_of(TableEntry *entry)
{
    return &entry->words[key_words()];
}

INLINE __u64 *own_free_list(Pool *pool)
{
    return &pool->free[bpf_get_smp_processor_id() % FREE_LISTS].link;
}

// This CPU's list, unless that is empty and another is not. It has no branch for each list, since
// the verifier would follow every one to the end.
INLINE __u64 *fullest_free_list(Pool *pool)
{
    __u64 *own = own_free_list(pool);
    if (!table_has(TABLE_RECYCLES) || (TablePlace)SHARED(*own))
        return own;

    __u64 chosen = 0;
#pragma unroll
    for (__u64 list = 1; list < FREE_LISTS; list++) {
        __u64 has_entries = 0 - (__u64)(TablePlace)SHARED(pool->free[list].link);
        PIN_DOWN(has_entries);
        chosen ^= (chosen ^ list) & has_entries >> 32;
    }
    PIN_DOWN(chosen);
    return &pool->free[chosen % FREE_LISTS].link;
}

typedef enum { TAKEN, TAKE_AGAIN, POOL_IS_FULL, NO_MEMORY } Taking;

// The cells begin with a page of zeros.
INLINE Taking take_unused(Pool *pool, TablePlace *place, __u64 state)
{
    if (SHARED(pool->used) >= pool->room)
        return POOL_IS_FULL;
    __u64 number = __sync_fetch_and_add(&pool->used, 1);
    if (number >= pool->room)
        return POOL_IS_FULL;

    TablePlace unused = pool_place(pool, number);
    TableEntry *entry = entry_at(unused);
    if (!entry) {
        __u32 page = page_of(unused);
        bpf_map_update_elem(LINKED(void *, "table.pages"), &page, LINKED(void *, "table.cells"),
                            BPF_NOEXIST);
        entry = entry_at(unused);
    }
    if (!entry) {
        swap(&pool->used, number + 1, number);
        return NO_MEMORY;
    }

    entry->state = state;
    *place = unused;
    return TAKEN;
}

// A box starts with one holder, and an entry with two: the caller and the chain.
INLINE Taking take(Pool *pool, bool is_box, TablePlace *place)
{
    __u64 holders = is_box ? 1 : 2;
    __u64 *list = fullest_free_list(pool);
    __u64 first = SHARED(*list);
    if (!(TablePlace)first)
        return take_unused(pool, place, holders | (is_box ? STATE_BOX : 0));

    TableEntry *entry = entry_at(first);
    if (!entry || !swap(list, first, relink(first, SHARED(entry->link))))
        return TAKE_AGAIN;

    // Someone with a stale place may be holding it for a moment, so this adds and does not store.
    __sync_fetch_and_add(&entry->state, holders - STATE_FREE);
    *place = first;
    return TAKEN;
}

INLINE void try_to_list_freed(MapHeader *table, TableRequest *request, TableEntry *entry)
{
    bool is_box = table_has(TABLE_HAS_BOXES) && entry->state & STATE_BOX;
    __u64 *list = own_free_list(is_box ? &table->boxes : &table->entries);
    __u64 first = SHARED(*list);

    SHARED(entry->link) = relink(entry->link, first) | LINK_MARKED;
    if (swap(list, first, relink(first, request->freed)))
        request->freed = 0;
}

INLINE __u64 once_freed(__u64 state)
{
    return ((state | (STATE_INCARNATION - 1)) + 1) | STATE_FREE | (state & STATE_BOX);
}

// Returns whether the caller was the last holder, and so has the entry to itself.
INLINE bool stop_holding(TableEntry *entry)
{
    __u64 state = SHARED(entry->state);
    if ((state & (STATE_HOLDERS | STATE_FREE)) == 1 &&
        swap(&entry->state, state, once_freed(state)))
        return true;

    // If the swap fails, someone has come to hold it, and will get here too.
    state = __sync_fetch_and_add(&entry->state, -1) - 1;
    return !(state & (STATE_HOLDERS | STATE_FREE)) && swap(&entry->state, state, once_freed(state));
}

// The request must have no garbage, and nothing freed. It may be left with both.
INLINE void release(MapHeader *table, TableRequest *request, TablePlace place, TableEntry *entry)
{
    if (!stop_holding(entry))
        return;

    if (table_has(TABLE_HAS_BOXES) && !(entry->state & STATE_BOX))
        request->garbage = *value_of(entry);
    request->freed = place;
    try_to_list_freed(table, request, entry);
}

// Returns whether it is still the incarnation that had the state `seen`. If not, it is garbage.
INLINE bool hold(TableRequest *request, TablePlace place, TableEntry *entry, __u64 seen)
{
    if (!table_has(TABLE_RECYCLES))
        return true;
    if ((__sync_fetch_and_add(&entry->state, 1) ^ seen) < STATE_INCARNATION)
        return true;

    request->garbage = place;
    return false;
}
