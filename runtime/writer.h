// A thread that writes to standard output and standard error, in order, so that a reader who stalls
// holds up nothing else.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct Writer Writer;

// Returns NULL if the thread cannot be started.
Writer *writer_open(int output);
// Copies the bytes. It never waits, so the caller should keep to writer_has_room.
void writer_add(Writer *writer, int fd, const char *bytes, size_t length);
bool writer_has_room(const Writer *writer);
// The errno of the first write to `output` that failed, or 0.
int writer_error(const Writer *writer);
// Waits until all is written, and returns writer_error.
int writer_close(Writer *writer);
