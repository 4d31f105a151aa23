// What bench/floor.c and its BPF program share.
#pragma once

enum {
    ACTION_EMPTY,
    ACTION_SUM,
    ACTION_STR,
    ACTION_KSTACK,
    ACTION_USTACK,
    ACTION_HASH,
    ACTION_COUNT
};
enum { MOST_CPUS = 16, SLOT_BITS = 12, HASHED_KEYS = 1 << 18 };

typedef struct {
    unsigned action, pid, is_preemptible;
} Choice;

typedef struct {
    unsigned long is_used, key[2], count;
} Slot;

typedef struct {
    unsigned long stacks;
    Slot slots[MOST_CPUS][1 << SLOT_BITS];
} Totals;
