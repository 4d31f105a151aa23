// Radix sorts, for maps and listings of a million rows, where qsort's comparisons would take longer
// than all the rest.
#pragma once

#include "base/arena.h"

typedef struct {
    uint64_t rank;
    const void *item;
} Ranked;

// Items of equal rank keep their order.
void sort_by_rank(Ranked *items, size_t count);
// By the string that `text_of` gives for each item. The ranks are overwritten.
void sort_by_text(Ranked *items, size_t count, const char *(*text_of)(const void *item));
