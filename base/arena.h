// Memory that is allocated piece by piece and freed all at once, and growable arrays on top of it.
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#define UNUSED __attribute__((unused))

typedef struct Arena Arena;

Arena *arena_new(void);
void arena_free(Arena *arena);

// Runs `release(resource)` when the arena is freed, newest first.
void arena_defer(Arena *arena, void (*release)(void *), void *resource);
void arena_defer_close(Arena *arena, int fd);

// Returns zeroed memory, and never NULL.
void *arena_alloc(Arena *arena, size_t size) __attribute__((returns_nonnull));
// Zeroed memory outside any arena, for free(). Running out of it ends sonde.
void *must_allocate(size_t size);
void *arena_copy(Arena *arena, const void *data, size_t size);
char *arena_strndup(Arena *arena, const char *text, size_t length);
char *arena_strdup(Arena *arena, const char *text);
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
char *arena_vprintf(Arena *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
// Concatenates up to a NULL. It is several times quicker than a format.
char *arena_join(Arena *arena, const char *const *parts);
#define JOIN(arena, ...) arena_join(arena, (const char *const[]){__VA_ARGS__, NULL})
void *arena_grow(Arena *arena, void *items, size_t *capacity, size_t item_size);

#define NEW(arena, Type, ...) ((Type *)arena_copy(arena, &(Type){__VA_ARGS__}, sizeof(Type)))

#define VEC(Type) \
    struct { \
        Type *at; \
        size_t count, capacity; \
    }

#define PUSH(arena, vec, ...) \
    do { \
        typeof(*(vec).at) pushed_ = __VA_ARGS__; \
        if ((vec).count == (vec).capacity) \
            (vec).at = (typeof((vec).at))arena_grow(arena, (void *)(vec).at, &(vec).capacity, \
                                                    sizeof pushed_); \
        (vec).at[(vec).count++] = pushed_; \
    } while (0)

#define EACH(item, vec) \
    for (__auto_type item = (vec).at; (item) && (item) < (vec).at + (vec).count; (item)++)

#define LAST(vec) ((vec).at[(vec).count - 1])

#define SORT(vec, compare) \
    ((vec).count > 1 ? qsort((void *)(vec).at, (vec).count, sizeof *(vec).at, compare) : (void)0)

typedef VEC(const char *) Strings;

static inline size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

// The result of a comparison function, without the overflow that a subtraction risks.
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))
