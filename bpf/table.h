// The hash table that holds a map's keys: its layout in memory, and how to ask something of it.
// This is the contract between bpf/table.c, which runs in the kernel, codegen/tables.c, which calls
// that, and runtime/maps.c, which reads the same memory.
//
// The kernel's own hash will not do. It hands a deleted element to another key while other CPUs
// still point at it, and its empty buckets cost 16 bytes for each key that it may ever hold.
//
// A table is an array of heads, each the start of a chain of entries. It takes no lock, so a probe
// that is preempted or interrupted holds nobody up. Its invariants, which tests/models/table.pml
// checks under every interleaving:
//
//  1. One key has at most one unmarked entry. An entry joins a chain only at its head, and only if
//     the head has not changed since a search of that chain found no such key.
//  2. An entry is deleted by marking its link. After that the link leads where it did, until the
//     entry is out of the chain. Whoever passes a marked entry takes it out.
//  3. Every write to a link raises its tag. So a search that finds the link that it followed
//     unchanged knows that the entry was in the chain all along, and that what it read is that
//     key's.
//  4. Whoever writes to an entry, or reads more than a word of it, holds it. The chain holds it
//  too.
//     It is reused only once nobody does, as a new incarnation. So no update lands on another key.
//  5. A value of several words that is assigned lives in a box, which is filled before an entry
//  points
//     to it, never changes, and is held like an entry. So nobody sees half of one.
//  6. Memory is never given back while a program could run, so a stale place is still an entry.
//  7. `clear` starts a new generation, which is the first word of each key. An entry of an earlier
//  one
//     counts as deleted, unless a reader may still want it. Each insertion sweeps two entries for
//     such, so they never outnumber the rest for long.
//
// Tags have 31 bits, and so assume that a link is not written 2^31 times while one probe stands
// still. The order of plain loads and stores is x86's. An operation that keeps losing races is
// given up after 192 steps, and counted.
#pragma once

#include <linux/types.h>

// A place is where something lies, in words. It is in the heap's cells, which are preallocated and
// mapped into sonde, or else in one of its pages, which the kernel allocates as they are needed.
typedef __u32 TablePlace;

#define PLACE_IS_PAGED (1U << 31)
#define PLACE_TO_BE_FILLED 1 // not a place: `add` asks for a spare with it

enum {
    PLACE_OFFSET_BITS = 11, // in a page; its number comes above
    // With the kernel's own header, 16 KiB. A larger entry has a heap whose pages hold one each.
    TABLE_PAGE_BYTES = (8 << PLACE_OFFSET_BITS) - 128,
    MOST_KEY_WORDS = 5,
    ENTRY_REACH = 8 * (2 + MOST_KEY_WORDS + 1), // a page ends in this much padding
    FREE_LISTS = 8,                             // so that CPUs seldom meet at one
    COUNTED_GENERATIONS = 8,
    NEIGHBOURS = 32, // the fewest heads
    CACHE_LINE = 64,
};

// A link: the place of the next entry, the mark, and the tag.
#define LINK_MARKED (1ULL << 32)
#define LINK_TAG (1ULL << 33)

// An entry's state: how many hold it, these flags, and its incarnation.
#define STATE_HOLDERS ((1ULL << 20) - 1)
#define STATE_FREE (1ULL << 20)
#define STATE_LISTED (1ULL << 21) // it has joined a chain, so a walk shows it until it is marked
#define STATE_BOX (1ULL << 22)
#define STATE_RECENT (1ULL << 23) // it was used since an eviction last passed it over
#define STATE_INCARNATION (1ULL << 24)

typedef struct {
    __u64 link, state;
    __u64 words[]; // the key and then the value; in a box, only the value
} TableEntry;

typedef struct {
    __u64 link;
    __u64 padding[CACHE_LINE / 8 - 1];
} FreeList;

// Where entries or boxes come from. They are numbered, and the first `in_cells` are preallocated.
typedef struct {
    __u32 entry_words, room, in_cells, per_page, first_page;
    TablePlace first_place;
    __u64 padding[4];
    __u64 used; // can pass `room`
    __u64 more_padding[8];
    FreeList free[FREE_LISTS];
} Pool;

static inline __attribute__((always_inline)) TablePlace pool_place(const Pool *pool, __u32 number)
{
    if (number < pool->in_cells)
        return pool->first_place + number * pool->entry_words;

    __u32 paged = number - pool->in_cells;
    return PLACE_IS_PAGED | (pool->first_page + paged / pool->per_page) << PLACE_OFFSET_BITS |
           paged % pool->per_page * pool->entry_words;
}

static inline __attribute__((always_inline)) int entry_is_shown(__u64 link, __u64 state)
{
    return state & STATE_LISTED && !(link & LINK_MARKED);
}

typedef enum { LOSS_FULL, LOSS_NO_MEMORY, LOSS_CONTENDED, LOSS_KINDS } TableLoss;

// A print that has cleared the map, but found no room in the ring for its record.
typedef struct {
    __u64 count, top, divisor;
} UnsentPrints;

typedef struct {
    __u64 generation, seed, capacity;
    TablePlace heads;
    __u32 head_shift;
    __u64 padding[4];

    // While there are readers, a generation is kept unless sonde has harvested it, or it had ended
    // before the first of them came.
    __u64 readers, first_unharvested, first_read;
    __u64 frozen; // one more than the generation that a timer's clause is reading, or 0
    UnsentPrints unsent;
    __u64 more_padding[1];

    __u64 losses[LOSS_KINDS];
    __u64 sweeping_hand, evicting_hand; // the next entry to look at
    __u64 last_padding[3];

    // The low half of the generation, and then its number of keys.
    __u64 counts[COUNTED_GENERATIONS];
    Pool entries, boxes;
} MapHeader;

_Static_assert(sizeof(MapHeader) % CACHE_LINE == 0, "the padding keeps busy words apart");

// What a table has to be able to do. The linker makes a copy of the code for each combination in
// use, in which these are constants, so the verifier drops the rest.
enum {
    TABLE_RECYCLES = 1 << 0, // it frees entries or boxes, so invariants 3 and 4 take work
    TABLE_HAS_GENERATIONS = 1 << 1,
    TABLE_HAS_BOXES = 1 << 2,
    TABLE_COUNTS = 1 << 3,   // its keys, up to `capacity`
    TABLE_EVICTS = 1 << 4,   // when it is full
    TABLE_IS_FILLED = 1 << 5 // the caller prepares a new entry, which is more than a key and a word
};

// The second argument of an operation is the header's offset in the cells, and these.
#define REQUEST_HOLDS (1ULL << 32)     // the caller will release the entry
#define REQUEST_STORES (1ULL << 33)    // `value` replaces the entry's
#define REQUEST_ADDS (1ULL << 34)      // `value` is added to the entry's, and gets the old one
#define REQUEST_HAS_SPARE (1ULL << 35) // `entry` is a new one, for the key if it is missing
#define REQUEST_FOR_BOX (1ULL << 36)

// One operation. It takes steps, since the verifier must see every loop end: `table_find` takes the
// first, which is usually all, and if it returns other than 0, `table_find_rest` takes the others.
//
//     operation    takes           gives in `entry`, or 0
//     find         key             the key's entry, and its first word in `value`
//     add          key, value      the same, made if need be, or PLACE_TO_BE_FILLED
//     erase        key             the entry that the key had
//     new                          an entry or a box, to be filled and passed to `add`
//     visit        key[0], value   entry number `value`, held, if it is of that generation
//     open_box     entry           its box, held; the entry is released
//     release      entry
typedef struct {
    __u64 key[MOST_KEY_WORDS], value;
    TablePlace entry;

    // The rest is bpf/table.c's.
    TablePlace head, previous; // of the chain in hand, and of the link that is being followed
    TablePlace spare;          // an entry that has not joined a chain
    __u64 order, head_seen, seen;
    union {
        struct {
            TablePlace owned;   // to be released when the operation is over
            TablePlace garbage; // to be released now
            TablePlace freed;   // to be put on a free list
            __u8 sweeps, is_purging, is_over, setbacks;
        };
        __u64 chores[2];
    };
} TableRequest;
