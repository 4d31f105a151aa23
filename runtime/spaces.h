// What each process has mapped, remembered so that its addresses mean something after it exits.
#pragma once

#include "base/type.h"
#include "system/binary.h"

typedef struct Spaces Spaces;

Spaces *spaces_new(System *system);
// Notes the mappings of all processes, or of `only`, and follows their changes from now on.
// `epoch_ends` is the kernel map that says when each epoch of a process ended.
void spaces_track(Spaces *spaces, pid_t only, int epoch_ends);
void spaces_resume_cpu(Spaces *spaces, int cpu);
// Readable when there is news for spaces_update; -1 before spaces_track.
int spaces_descriptor(const Spaces *spaces);
void spaces_update(Spaces *spaces);

typedef struct {
    Binary *binary; // NULL if the file cannot be read
    const char *path;
    uint64_t offset, address; // in the file, and in its own address space
} Placed;

bool spaces_find(Spaces *spaces, const StackHeader *owner, uint64_t address, Placed *placed);

// Whether many processes have ended, or all that used some file or container.
bool spaces_need_sweep(Spaces *spaces);
// Spares a process from the next sweep.
void spaces_keep(Spaces *spaces, const StackHeader *owner);
// Forgets processes that have ended. What spaces_find has returned is then no longer valid.
void spaces_sweep(Spaces *spaces);
