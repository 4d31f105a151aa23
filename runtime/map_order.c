// The order in which a map's rows are shown: by value, and then by key.
#include <stdlib.h>

#include "base/sort.h"
#include "runtime/maps.h"
#include "runtime/summaries.h"

static int compare_keys(const Type *type, const char *a, const char *b)
{
    if (type->kind == TY_STRING)
        return strncmp(a, b, type->size);
    if (type->kind == TY_TUPLE) {
        int order = 0;
        EACH (field, type->fields)
            order = order ? order : compare_keys(field->type, a + field->offset, b + field->offset);
        return order;
    }
    if (!type_is_scalar(type))
        return memcmp(a, b, type_is_wide(type) ? sizeof(StackHeader) : type->size);
    return type->is_signed ? ORDER(*(const int64_t *)a, *(const int64_t *)b)
                           : ORDER(*(const uint64_t *)a, *(const uint64_t *)b);
}

static int compare_rows(const void *left, const void *right, void *key_type)
{
    const Row *a = ((const Ranked *)left)->item, *b = ((const Ranked *)right)->item;
    return compare_keys(key_type, a->key, b->key);
}

static uint64_t as_unsigned(uint64_t number, bool is_signed)
{
    return number ^ (uint64_t)is_signed << 63;
}

static void sort_by_key(const Type *type, Ranked *rows, size_t count)
{
    if (!type_is_scalar(type)) {
        qsort_r(rows, count, sizeof *rows, compare_rows, (void *)type);
        return;
    }
    for (Ranked *row = rows; row < rows + count; row++)
        row->rank = as_unsigned(*(const uint64_t *)((const Row *)row->item)->key, type->is_signed);
    sort_by_rank(rows, count);
}

static void sort_rows(Arena *arena, MapView *view)
{
    const Summary *summary = summary_of(view->value);
    size_t count = view->rows.count;
    Ranked *order = arena_alloc(arena, count * sizeof *order);
    for (size_t i = 0; i < count; i++)
        order[i] = (Ranked){as_unsigned(summary->rank(view->value, view->rows.at[i].value),
                                        rank_is_signed(view->value)),
                            &view->rows.at[i]};
    sort_by_rank(order, count);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && order[end].rank == order[first].rank)
            end++;
        if (view->key)
            sort_by_key(view->key, order + first, end - first);
    }
    Row *sorted = arena_alloc(arena, count * sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        sorted[i] = *(const Row *)order[i].item;
    view->rows.at = sorted;
    view->rows.capacity = count;
}

void map_view_sort(Arena *arena, MapView *view)
{
    sort_rows(arena, view);
    if (view->top && view->top < view->rows.count) {
        view->rows.at += view->rows.count - view->top;
        view->rows.count = view->top;
    }
    for (size_t i = 0; view->largest_first && i < view->rows.count / 2; i++) {
        Row row = view->rows.at[i];
        view->rows.at[i] = view->rows.at[view->rows.count - 1 - i];
        view->rows.at[view->rows.count - 1 - i] = row;
    }
}
