// The root folders of containers, held so that their files can be read after their processes end.
#pragma once

#include "system/binary.h"

typedef struct {
    Arena *arena; // has the descriptors, and the files that were opened through them
    const char *path;
    uint64_t mount, inode;
    Table binaries;
    bool is_needed;
} Root;

typedef VEC(Root *) Roots;

// NULL if it is sonde's own, and `otherwise` if the process is gone.
Root *root_of(Arena *arena, Roots *roots, uint32_t pid, Root *otherwise);
// `root` may be NULL. `route` replaces the path of a file that has been deleted.
Binary *root_open(System *system, Root *root, const char *path, const char *route);
// Releases those that are not marked as needed, and clears the marks.
void roots_sweep(Roots *roots);
