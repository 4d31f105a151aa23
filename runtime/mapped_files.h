// The files that processes have mapped, each known by its identity and not its path. A file is
// opened as soon as a mapping of it is seen, so that an upgrade or a deletion cannot take it away.
#pragma once

#include <sys/stat.h>

#include "runtime/roots.h"
#include "system/binary.h"
#include "system/process.h"

typedef struct {
    Arena *arena; // has the descriptor, and all that was read from the file
    uint64_t identity[2];
    const char *path; // by which sonde reaches its folder, where its debug file may be
    int fd;
    struct timespec modified; // when it was opened
    Binary *binary;
    bool was_read, is_needed;
} MappedFile;

typedef struct {
    Arena *arena; // a sweep replaces it
    VEC(MappedFile *) files;
    Table by_identity;
} MappedFiles;

// The file of a mapping that was made at `time`, by CLOCK_MONOTONIC, or at 0 for one that is there
// now. NULL if it can no longer be reached. `root` may be NULL.
MappedFile *mapped_file(MappedFiles *files, pid_t pid, const Root *root, const Mapping *mapping,
                        uint64_t time);
// NULL if it is not ELF, or has been written over.
Binary *mapped_file_binary(System *system, MappedFile *file);
// Releases those that are not marked as needed, and clears the marks.
void mapped_files_sweep(MappedFiles *files);
