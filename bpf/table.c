// The operations on a map's table. bpf/table.h has their contract, and the invariants.
//
// The kernel verifies each of these functions once, however many statements call it.
#include "bpf/chains.h"

enum {
    ROUNDS = 8, // the verifier walks each loop to its end, so two short ones cost it less than a
                // long one
    STEPS_PER_ROUND = 24,
    MOST_LAST_CHORES = 8, // after an operation has been given up
    SWEEPS_PER_KEY = 2,
    SWEEPS_WHEN_FULL = 8,
    MOST_SECOND_CHANCES = 16,
    MOST_EVICTION_TRIES = 32, // then the key goes in all the same, and later ones evict two
    MOST_SETBACKS = 2,        // sweeps for want of room
};

// Weak, so that the compiler neither inlines one nor leaves out an argument that it does not need.
#define OPERATION __attribute__((weak)) __u64

// `order` is 0 in every step but the first.
INLINE MapHeader *begin(TableRequest *request, __u64 order)
{
    if (!request)
        return NULL;

    if (order) {
        request->order = order;
        request->chores[0] = request->chores[1] = 0;
        request->spare = order & REQUEST_HAS_SPARE ? request->entry : 0;
        start_over(request);
        if (table_has(TABLE_HAS_BOXES) && order & REQUEST_STORES)
            request->owned = request->value;
    }
    return in_cells((__u32)request->order & -CACHE_LINE);
}

// Returns whether there are chores left.
INLINE __u64 end(TableRequest *request, TablePlace result)
{
    __u64 has_chores = request->chores[0] | request->chores[1] | request->spare;
    request->entry = result;
    request->is_over = true;
    return has_chores;
}

INLINE __u64 give_up(MapHeader *table, TableRequest *request, TableLoss loss)
{
    __sync_fetch_and_add(&table->losses[loss], 1);
    return end(request, 0);
}

// Returns the number of keys before the change. A generation that has long ended is not counted.
INLINE __u64 count_key(MapHeader *table, const __u64 *key, __s64 change)
{
    if (!table_has(TABLE_COUNTS))
        return 0;

    __u32 generation = table_has(TABLE_HAS_GENERATIONS) ? key[0] : 0;
    __u64 *count = &table->counts[generation % COUNTED_GENERATIONS];
    __u64 seen = SHARED(*count);
    __s32 age = (__s32)((__u32)(seen >> 32) - generation);
    if (age > 0)
        return 0;
    if (age < 0)
        swap(count, seen, (__u64)generation << 32);
    return (__u32)__sync_fetch_and_add(count, change);
}

INLINE void note_use(const Sighting *sighting)
{
    if (table_has(TABLE_EVICTS) && !(sighting->state & STATE_RECENT))
        swap(&sighting->entry->state, sighting->state, sighting->state | STATE_RECENT);
}

INLINE bool needs_room(const MapHeader *table, const TableRequest *request)
{
    if (!table_has(TABLE_EVICTS))
        return false;

    __u64 generation = table_has(TABLE_HAS_GENERATIONS) ? request->key[0] : 0;
    __u64 keys = (__u32)SHARED(table->counts[generation % COUNTED_GENERATIONS]);
    return keys + !request->is_over > table->capacity;
}

INLINE bool evict(MapHeader *table, TableRequest *request, TableEntry *entry, __u64 link,
                  __u64 state)
{
    if (table_has(TABLE_HAS_GENERATIONS) && SHARED(entry->words[0]) != request->key[0])
        return false;

    if (state & STATE_RECENT && request->setbacks++ < MOST_SECOND_CHANCES) {
        swap(&entry->state, state, state & ~STATE_RECENT);
        return false;
    }
    if (!mark(entry, link))
        return false;

    count_key(table, request->key, -1);
    return true;
}

// CPUs that race for the hand only sweep an entry twice.
INLINE void sweep(MapHeader *table, TableRequest *request)
{
    bool evicts = needs_room(table, request);
    __u64 *hand = evicts ? &table->evicting_hand : &table->sweeping_hand;
    __u64 number = SHARED(*hand);
    if (number >= SHARED(table->entries.used) || number >= table->entries.room)
        number = 0;
    SHARED(*hand) = number + 1;
    request->sweeps--;

    TableEntry *entry = entry_at(pool_place(&table->entries, number));
    if (!entry)
        return;
    __u64 link = SHARED(entry->link), state = SHARED(entry->state);
    if (!entry_is_shown(link, state))
        return;

    TablePlace head = head_of(table, entry->words);
    if (is_stale(table, SHARED(entry->words[0])) ||
        (evicts && evict(table, request, entry, link, state)))
        purge(request, head);
}

// The spare has both of an entry's holders, and its value is not its own.
INLINE void discard_spare(TableRequest *request)
{
    TableEntry *spare = entry_at(request->spare);
    if (spare) {
        *value_of(spare) = 0;
        __sync_fetch_and_add(&spare->state, -1);
        request->garbage = request->spare;
    }
    request->spare = 0;
}

// Does one of the things that steps leave to be done. Returns 0 if there was none.
OPERATION table_chore(TableRequest *request, __u64 order __attribute__((unused)))
{
    MapHeader *table = begin(request, 0);
    if (!table)
        return 0;

    TablePlace place = request->freed ? request->freed : request->garbage;
    TableEntry *entry = place ? entry_at(place) : NULL;
    Sighting unused;
    if (entry && request->freed) {
        try_to_list_freed(table, request, entry);
    } else if (entry) {
        request->garbage = 0;
        release(table, request, place, entry);
    } else if (request->is_over && request->spare) {
        discard_spare(request);
    } else if (request->is_over && request->owned) {
        request->garbage = request->owned;
        request->owned = 0;
    } else if (table_has(TABLE_RECYCLES) && request->is_purging) {
        if (search(table, request, &unused) == ABSENT) {
            request->is_purging = false;
            start_over(request);
        }
    } else if (table_has(TABLE_HAS_GENERATIONS | TABLE_EVICTS) && request->sweeps) {
        sweep(table, request);
    } else {
        return 0;
    }
    return 1;
}

typedef __u64 Operation(TableRequest *request, __u64 order);

// Returns whether there is more to do.
INLINE __u64 take_round(TableRequest *request, Operation *step, __u64 is_last)
{
    MapHeader *table = begin(request, 0);
    if (!table)
        return 0;

#pragma nounroll
    for (int i = 0; i < STEPS_PER_ROUND; i++)
        if (!table_chore(request, 0) && (request->is_over || !step(request, 0)))
            return 0;
    if (!is_last)
        return 1;

    if (!request->is_over)
        give_up(table, request, LOSS_CONTENDED);
#pragma nounroll
    for (int i = 0; i < MOST_LAST_CHORES; i++)
        table_chore(request, 0);
    return 0;
}

INLINE __u64 take_rounds(TableRequest *request, Operation *round)
{
#pragma nounroll
    for (int i = 1; i < ROUNDS; i++)
        if (!round(request, false))
            return 0;
    return round(request, true);
}

#define DEFINE_REST(name) \
    OPERATION name##_round(TableRequest *request, __u64 is_last) \
    { \
        return take_round(request, name, is_last); \
    } \
    OPERATION name##_rest(TableRequest *request, __u64 order __attribute__((unused))) \
    { \
        return take_rounds(request, name##_round); \
    }

OPERATION table_find(TableRequest *request, __u64 order)
{
    MapHeader *table = begin(request, order);
    if (!table)
        return 0;

    Sighting sighting;
    Search found = search(table, request, &sighting);
    if (found == SEARCHING)
        return 1;
    if (found == ABSENT)
        return end(request, 0);

    note_use(&sighting);
    if (request->order & REQUEST_HOLDS &&
        !hold(request, sighting.place, sighting.entry, sighting.state))
        return 1;
    request->value = sighting.value;
    return end(request, sighting.place);
}
DEFINE_REST(table_find)

// Returns whether the request has a spare now. If not, it has ended or is to go on.
INLINE bool take_spare(MapHeader *table, TableRequest *request, bool is_box)
{
    Taking taking = take(is_box ? &table->boxes : &table->entries, is_box, &request->spare);
    if (taking == TAKEN || taking == TAKE_AGAIN)
        return taking == TAKEN;

    if (table_has(TABLE_HAS_GENERATIONS) && request->setbacks++ < MOST_SETBACKS)
        request->sweeps = SWEEPS_WHEN_FULL;
    else if (taking == POOL_IS_FULL)
        give_up(table, request, LOSS_FULL);
    else
        give_up(table, request, LOSS_NO_MEMORY);
    return false;
}

INLINE __u64 update(MapHeader *table, TableRequest *request, const Sighting *sighting)
{
    TableEntry *entry = sighting->entry;
    note_use(sighting);
    if (!hold(request, sighting->place, entry, sighting->state))
        return 1;

    // Whoever added it may have been preempted before saying so.
    if (!(sighting->state & STATE_LISTED))
        __sync_fetch_and_or(&entry->state, STATE_LISTED);

    if (request->order & REQUEST_ADDS)
        request->value = __sync_fetch_and_add(value_of(entry), request->value);
    else if (request->order & REQUEST_STORES && table_has(TABLE_HAS_BOXES))
        request->owned = __sync_lock_test_and_set(value_of(entry), request->value);
    else if (request->order & REQUEST_STORES)
        SHARED(*value_of(entry)) = request->value;

    if (table_has(TABLE_RECYCLES) && !(request->order & REQUEST_HOLDS))
        release(table, request, sighting->place, entry);
    return end(request, sighting->place);
}

INLINE bool join_chain(TableRequest *request, TableEntry *entry)
{
#pragma unroll
    for (__u64 i = 0; i < MOST_KEY_WORDS; i++)
        if (i < key_words())
            entry->words[i] = request->key[i];
    *value_of(entry) = request->value;
    SHARED(entry->link) = relink(entry->link, request->head_seen);

    TableEntry *head = in_cells(8ULL * request->head);
    return head &&
           swap(&head->link, request->head_seen, relink(request->head_seen, request->spare));
}

// Lists the entry and lets go of it in one swap, unless others have found it already.
INLINE void announce(TableRequest *request, TablePlace place, TableEntry *entry)
{
    bool lets_go = table_has(TABLE_RECYCLES) && !(request->order & REQUEST_HOLDS);
    __u64 state = SHARED(entry->state);
    if ((state & STATE_HOLDERS) > 1 && swap(&entry->state, state, (state | STATE_LISTED) - lets_go))
        return;

    __sync_fetch_and_or(&entry->state, STATE_LISTED);
    if (lets_go)
        request->garbage = place;
}

INLINE __u64 insert(MapHeader *table, TableRequest *request)
{
    TablePlace place = request->spare;
    TableEntry *entry = entry_at(place);
    if (!entry)
        return 1;

    bool has_room = count_key(table, request->key, 1) < table->capacity;
    if (table_has(TABLE_EVICTS) && !has_room)
        has_room = request->setbacks++ >= MOST_EVICTION_TRIES;
    if (!has_room || !join_chain(request, entry)) {
        count_key(table, request->key, -1);
        start_over(request);
        if (!has_room && !table_has(TABLE_EVICTS))
            return give_up(table, request, LOSS_FULL);
        request->sweeps = !has_room;
        return 1;
    }

    announce(request, place, entry);
    request->spare = request->owned = 0;
    request->value = 0;
    bool is_overfull = table_has(TABLE_EVICTS) && request->setbacks;
    if (is_overfull || (table_has(TABLE_HAS_GENERATIONS) && request->key[0]))
        request->sweeps = SWEEPS_PER_KEY;
    return end(request, place);
}

OPERATION table_add(TableRequest *request, __u64 order)
{
    MapHeader *table = begin(request, order);
    if (!table)
        return 0;

    Sighting sighting;
    Search found = search(table, request, &sighting);
    if (found == SEARCHING)
        return 1;
    if (found == FOUND)
        return update(table, request, &sighting);

    if (!request->spare && table_has(TABLE_IS_FILLED)) {
        request->owned = 0;
        return end(request, PLACE_TO_BE_FILLED);
    }
    if (!request->spare && !take_spare(table, request, false))
        return 1;
    return insert(table, request);
}
DEFINE_REST(table_add)

OPERATION table_erase(TableRequest *request, __u64 order)
{
    MapHeader *table = begin(request, order);
    if (!table)
        return 0;

    Sighting sighting;
    Search found = search(table, request, &sighting);
    if (found == ABSENT)
        return end(request, 0);
    if (found == SEARCHING || !mark(sighting.entry, sighting.link))
        return 1;

    count_key(table, request->key, -1);
    if (unlink(request, sighting.link))
        release(table, request, sighting.place, sighting.entry);
    else
        purge(request, request->head);
    return end(request, sighting.place);
}
DEFINE_REST(table_erase)

OPERATION table_new(TableRequest *request, __u64 order)
{
    MapHeader *table = begin(request, order);
    if (!table)
        return 0;
    if (!take_spare(table, request, table_has(TABLE_HAS_BOXES) && request->order & REQUEST_FOR_BOX))
        return 1;

    TablePlace place = request->spare;
    request->spare = request->owned = 0;
    return end(request, place);
}
DEFINE_REST(table_new)

OPERATION table_visit(TableRequest *request, __u64 order)
{
    MapHeader *table = begin(request, order);
    if (!table)
        return 0;

    TablePlace place = pool_place(&table->entries, request->value);
    TableEntry *entry = entry_at(place);
    if (!entry)
        return end(request, 0);

    __u64 state = SHARED(entry->state), generation = SHARED(entry->words[0]);
    bool is_wanted = entry_is_shown(SHARED(entry->link), state) &&
                     (!table_has(TABLE_HAS_GENERATIONS) || generation == request->key[0]);
    return end(request, is_wanted && hold(request, place, entry, state) ? place : 0);
}
DEFINE_REST(table_visit)

// A box that the entry points to while it is held is whole, whatever it was when first seen.
OPERATION table_open_box(TableRequest *request, __u64 order)
{
    if (!begin(request, order))
        return 0;

    request->owned = request->entry;
    TableEntry *entry = entry_at(request->entry);
    TablePlace place = entry ? SHARED(*value_of(entry)) : 0;
    TableEntry *box = place ? entry_at(place) : NULL;
    if (!box)
        return end(request, 0);

    __sync_fetch_and_add(&box->state, 1);
    if (SHARED(*value_of(entry)) == place)
        return end(request, place);
    request->garbage = place;
    return 1;
}
DEFINE_REST(table_open_box)

OPERATION table_release(TableRequest *request, __u64 order)
{
    MapHeader *table = begin(request, order);
    if (!table)
        return 0;

    TableEntry *entry = entry_at(request->entry);
    if (entry)
        release(table, request, request->entry, entry);
    return end(request, 0);
}
DEFINE_REST(table_release)
