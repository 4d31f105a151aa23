// A growing string, and small questions about strings.
#pragma once

#include <string.h>

#include "base/arena.h"

typedef struct {
    char *bytes;
    size_t length, capacity;
} Text;

// Makes a file's text available as a string, under `symbol`.
#define EMBED(symbol, path) \
    __asm__(".pushsection .rodata\n" #symbol ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char symbol[]

// A file of any bytes, up to `symbol`_end, aligned as an ELF file has to be.
#define EMBED_OBJECT(symbol, path) \
    __asm__(".pushsection .rodata\n.balign 8\n" #symbol ":\n.incbin \"" path "\"\n" #symbol \
            "_end:\n.popsection"); \
    extern const char symbol[], symbol##_end[]

void text_reserve(Text *text, size_t more);

static inline void text_append(Text *text, const char *bytes, size_t length)
{
    if (text->length + length >= text->capacity)
        text_reserve(text, length);
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
}

static inline void text_add(Text *text, const char *string)
{
    text_append(text, string, strlen(string));
}

static inline void text_char(Text *text, char c)
{
    text_append(text, &c, 1);
}

void text_repeat(Text *text, char c, size_t times);
void text_integer(Text *text, uint64_t value, bool is_signed);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
const char *text_string(Text *text);
void text_free(Text *text);

// Moves the text into the arena and leaves `text` empty.
char *text_finish(Text *text, Arena *arena);

// Returns the file's bytes followed by a NUL, or NULL with errno set (EFBIG past `limit`).
char *read_file(Arena *arena, const char *path, size_t limit, size_t *size);
char *read_descriptor(Arena *arena, int fd, size_t limit, size_t *size);
bool is_same_file(const char *path, const char *other);
bool write_all(int fd, const void *bytes, size_t size);

// Cuts the next line off `*cursor`, in place. Returns NULL after the last.
char *next_line(char **cursor);
Strings split(Arena *arena, const char *text, const char *separators);

static inline bool same(const char *a, const char *b)
{
    return a && b && !strcmp(a, b);
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}
bool ends_with(const char *text, const char *suffix);
bool is_word_in(const char *word, const char *words);
bool has_wildcard(const char *pattern);
bool wildcard_match(const char *pattern, const char *text);
int compare_strings(const void *a, const void *b);

// Reads an integer as scripts write it: any base, `_` separators, `1e6`, `10ms`, `1UL`.
bool parse_number(const char *text, uint64_t *value);
// A positive time in nanoseconds, from a number with a unit, or a bare number of seconds.
bool parse_duration(const char *text, uint64_t *nanoseconds);
// An integer with an optional minus sign.
bool parse_signed_number(const char *text, uint64_t *value, bool *negative);

// Finds the candidate that a misspelt name most likely meant.
typedef struct {
    const char *wanted, *best;
    size_t distance;
} Nearest;

void nearest_consider(Nearest *nearest, const char *candidate);
