// One walk over a value by its type. A Style supplies the punctuation of an output format.
#pragma once

#include "runtime/program.h"
#include "runtime/symbols.h"

typedef struct {
    Symbolizer *symbolizer;
    const Names *names;
    const Config *config;
    bool for_terminal; // traced text must not be able to drive it
} Renderer;

typedef struct {
    const char *open, *between, *close;
} Brackets;

typedef struct {
    Brackets tuple, array, record;
    const char *before_name, *after_name;
    const char *unknown; // for a floating-point member
    bool numbers_only;   // pointers, enums and buffers are numbers
    // `is_traced` is false for text that the script itself wrote.
    void (*text)(const Renderer *renderer, Text *out, const char *bytes, size_t length,
                 bool is_traced);
} Style;

extern const Style plain_style, quoted_style, key_style, json_style;

void render(const Renderer *renderer, const Style *style, Text *out, const Type *type,
            const void *data);
// A map's key: a tuple's elements have no brackets around them.
void render_key(const Renderer *renderer, const Style *style, Text *out, const Type *type,
                const void *data);
uint64_t read_integer(const Type *type, const void *data);
// `variant` is 0, 'x' or 'h', as after %r.
void render_buffer(Text *out, const Type *type, const void *data, char variant);
void json_quote(Text *out, const char *bytes, size_t length);
// The length of the valid UTF-8 character that starts with a byte above 127, or 0.
size_t utf8_character(const char *bytes, size_t length, uint32_t *character);

// presenters.c
void present_opaque(const Renderer *renderer, Text *out, const Type *type, const void *data);
void present_stack(const Renderer *renderer, Text *out, const Type *type, const void *data);
void present_time(Text *out, const char *format, uint64_t nanoseconds_since_epoch);

// printf.c
typedef struct {
    const Type *type;
    const void *data;
} Argument;

// Collects the traced strings of a shell command, which go to the shell as its parameters.
typedef struct {
    Arena *arena;
    Strings words;
} ShellWords;

// `shell` is NULL unless the result is a shell command.
void render_format(const Renderer *renderer, Text *out, const Format *format,
                   const Argument *arguments, ShellWords *shell);
