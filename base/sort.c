#include "base/sort.h"

#include <string.h>

enum { FEW = 32 };

static void sort_few(Ranked *items, size_t count)
{
    for (size_t next = 1; next < count; next++) {
        Ranked moved = items[next];
        size_t at = next;
        for (; at && items[at - 1].rank > moved.rank; at--)
            items[at] = items[at - 1];
        items[at] = moved;
    }
}

static void distribute(const Ranked *from, Ranked *to, size_t count, int shift)
{
    size_t starts[257] = {0};
    for (size_t i = 0; i < count; i++)
        starts[(from[i].rank >> shift & 255) + 1]++;
    for (size_t digit = 1; digit < 256; digit++)
        starts[digit] += starts[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[starts[from[i].rank >> shift & 255]++] = from[i];
}

void sort_by_rank(Ranked *items, size_t count)
{
    uint64_t varying = 0;
    for (size_t i = 1; i < count; i++)
        varying |= items[i].rank ^ items[0].rank;
    if (count <= FEW || !varying) {
        sort_few(items, count);
        return;
    }
    Arena *arena = arena_new();
    Ranked *buffers[] = {items, arena_alloc(arena, count * sizeof *items)};
    int current = 0;
    for (int shift = 0; shift < 64; shift += 8) {
        if (varying >> shift & 255) {
            distribute(buffers[current], buffers[!current], count, shift);
            current = !current;
        }
    }
    if (current)
        memcpy(items, buffers[1], count * sizeof *items);
    arena_free(arena);
}

static void sort_from(Ranked *items, size_t count, const char *(*text_of)(const void *), size_t at)
{
    for (size_t i = 0; i < count; i++) {
        const unsigned char *text = (const unsigned char *)text_of(items[i].item) + at;
        items[i].rank = 0;
        for (int shift = 56; shift >= 0 && *text; shift -= 8)
            items[i].rank |= (uint64_t)*text++ << shift;
    }
    sort_by_rank(items, count);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && items[end].rank == items[first].rank)
            end++;
        if (end - first > 1 && items[first].rank & 255)
            sort_from(items + first, end - first, text_of, at + 8);
    }
}

void sort_by_text(Ranked *items, size_t count, const char *(*text_of)(const void *item))
{
    sort_from(items, count, text_of, 0);
}
