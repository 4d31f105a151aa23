// Follows a function's prologue, to learn where each byte that it moves had been at the entry.
//
// Unoptimized code has debug information only for the body, by when the prologue has copied each
// parameter into the frame. Running those copies backwards gives the parameter's place at the entry
// without knowing any calling convention, which matters for Rust, whose own is not specified.
// Whatever an instruction that is not understood writes becomes unknown, so nothing is guessed.
#pragma once

#include "system/code.h"

typedef struct Prologue Prologue;

// NULL if the code from `start` to `end` has a branch.
const Prologue *prologue_follow(Binary *binary, Arena *arena, uint64_t start, uint64_t end);
// Turns a location at the prologue's end into one at the entry. Returns false if that is not known.
bool prologue_rewind(const Prologue *prologue, Parameter *variable);
