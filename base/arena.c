#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_SIZE = 64 * 1024 };

typedef struct Chunk {
    struct Chunk *previous;
    _Alignas(16) char bytes[];
} Chunk;

typedef struct Deferred {
    struct Deferred *previous;
    void (*release)(void *);
    void *resource;
} Deferred;

struct Arena {
    Chunk *chunks;
    Deferred *deferred;
    char *next;
    size_t left;
};

void *must_allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory) {
        fputs("sonde: out of memory\n", stderr);
        abort();
    }
    return memory;
}

Arena *arena_new(void)
{
    return must_allocate(sizeof(Arena));
}

void arena_free(Arena *arena)
{
    if (!arena)
        return;
    for (Deferred *step = arena->deferred; step; step = step->previous)
        step->release(step->resource);
    while (arena->chunks) {
        Chunk *chunk = arena->chunks;
        arena->chunks = chunk->previous;
        free(chunk);
    }
    free(arena);
}

void arena_defer(Arena *arena, void (*release)(void *), void *resource)
{
    arena->deferred = NEW(arena, Deferred, arena->deferred, release, resource);
}

static void close_descriptor(void *fd)
{
    close(*(int *)fd);
}

void arena_defer_close(Arena *arena, int fd)
{
    arena_defer(arena, close_descriptor, NEW(arena, int, fd));
}

static char *add_chunk(Arena *arena, size_t size)
{
    Chunk *chunk = must_allocate(sizeof(Chunk) + size);
    chunk->previous = arena->chunks;
    arena->chunks = chunk;
    return chunk->bytes;
}

void *arena_alloc(Arena *arena, size_t size)
{
    size = round_up(size ? size : 1, 8);
    if (size > CHUNK_SIZE / 4)
        return add_chunk(arena, size);
    if (size > arena->left) {
        arena->next = add_chunk(arena, CHUNK_SIZE);
        arena->left = CHUNK_SIZE;
    }
    void *memory = arena->next;
    arena->next += size;
    arena->left -= size;
    return memory;
}

void *arena_copy(Arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc(arena, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_strndup(Arena *arena, const char *text, size_t length)
{
    char *copy = arena_alloc(arena, length + 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *arena_strdup(Arena *arena, const char *text)
{
    return arena_strndup(arena, text, strlen(text));
}

char *arena_vprintf(Arena *arena, const char *format, va_list arguments)
{
    va_list first;
    va_copy(first, arguments);
    char usual[256];
    size_t length = (size_t)vsnprintf(usual, sizeof usual, format, first);
    va_end(first);
    if (length < sizeof usual)
        return arena_strndup(arena, usual, length);
    char *text = arena_alloc(arena, length + 1);
    vsnprintf(text, length + 1, format, arguments);
    return text;
}

char *arena_printf(Arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_vprintf(arena, format, arguments);
    va_end(arguments);
    return text;
}

char *arena_join(Arena *arena, const char *const *parts)
{
    size_t length = 0;
    for (const char *const *part = parts; *part; part++)
        length += strlen(*part);
    char *text = arena_alloc(arena, length + 1);
    for (char *end = text; *parts; parts++)
        end = stpcpy(end, *parts);
    return text;
}

void *arena_grow(Arena *arena, void *items, size_t *capacity, size_t item_size)
{
    size_t used = *capacity * item_size;
    *capacity = *capacity ? *capacity * 2 : 2;
    void *larger = arena_alloc(arena, *capacity * item_size);
    return used ? memcpy(larger, items, used) : larger;
}
