// The tracing file system, mounted or not: its files, and the tracepoints that it describes.
#pragma once

#include "system/system.h"

// Returns NULL if the file cannot be read.
char *tracefs_read(System *system, Arena *arena, const char *path);
// Why none of its files can be read, or NULL.
const char *tracefs_problem(System *system);
// Every tracepoint, as "category:name".
const Strings *tracefs_events(System *system);

typedef struct {
    const char *name;
    const char *type; // the C type, with any array bounds after it
    int offset, size;
    bool is_signed;
} EventField;

typedef struct {
    int id;
    VEC(EventField) fields; // without those that all events share
} EventFormat;

bool tracefs_parse_format(Arena *arena, char *text, EventFormat *format);
bool tracefs_event_format(System *system, Arena *arena, const char *event, EventFormat *format);
