// The places at which a user function returns.
//
// The kernel's uretprobe replaces the return address. That kills a program whose stack is unwound
// or moved, and it stops at 64 calls deep. So sonde probes the return instructions instead.
//
// A function can also end in a tail call. One to known code is followed: that code's returns are
// probed too, and count only for a call that is known to have jumped there. A tail call through a
// pointer cannot be followed. There the return address is replaced after all, at the jump, but only
// where nothing will unwind the stack before the return.
#pragma once

#include "system/code.h"

// What the program at a point has to do. One point can have several roles.
typedef enum {
    // For the program that keeps track of calls:
    ROLE_ENTERS = 1 << 0,  // a call begins
    ROLE_JUMPS = 1 << 1,   // it may be about to jump to a point that ARRIVES
    ROLE_STAYS = 1 << 2,   // that jump had a condition, and was not taken
    ROLE_ARRIVES = 1 << 3, // the call goes on if it jumped here, and otherwise was abandoned
    ROLE_DIVERTS = 1 << 4, // its return address is about to be replaced
    // For the clause's own program:
    ROLE_RETURNS = 1 << 5,  // at a return instruction
    ROLE_RETURNED = 1 << 6, // after a return to the address that was put in place here
    ROLE_SHARED = 1 << 7,   // with either of those: calls of other functions come this way too
} Role;

enum {
    TRACKING_ROLES = ROLE_ENTERS | ROLE_JUMPS | ROLE_STAYS | ROLE_ARRIVES | ROLE_DIVERTS,
    RETURNING_ROLES = ROLE_RETURNS | ROLE_RETURNED | ROLE_SHARED,
};

typedef struct {
    uint64_t address;
    unsigned roles;
} Point;

typedef VEC(Point) Points;

// Finds the points of the function that starts at `start`, whose entry is probed at `entry`.
// Returns why its returns cannot be seen safely, or NULL.
const char *exits_find(Binary *binary, Arena *arena, uint64_t start, uint64_t entry,
                       Points *points);
