// The root folders of containers, held so that their files can be read after their processes end.
#pragma once

#include "base/arena.h"

typedef struct {
    Arena *arena; // has the descriptors
    const char *path;
    uint64_t mount, inode;
    bool is_needed;
} Root;

typedef VEC(Root *) Roots;

// NULL if it is sonde's own, and `otherwise` if the process is gone.
Root *root_of(Arena *arena, Roots *roots, uint32_t pid, Root *otherwise);
// Releases those that are not marked as needed, and clears the marks.
void roots_sweep(Roots *roots);
