// Libraries that are mapped straight from a ZIP archive, and named ARCHIVE!/MEMBER.
#pragma once

#include "base/arena.h"

// The file on disk: the archive if the path names a member, and otherwise the path itself.
const char *archive_file(Arena *arena, const char *path);
// The member's name, or NULL.
const char *archive_member(const char *path);
// Returns a descriptor of a copy of the member, and sets where it starts in the archive. -1, with
// errno set, if it is missing or compressed.
int archive_extract(int archive, const char *member, uint64_t *offset);
