// What uprobe, uretprobe and usdt share.
#pragma once

#include "probes/attach.h"
#include "system/process.h"

// uprobe_links.c
const Mechanism *uprobe_mechanism(System *system, bool is_return);

// uprobe.c
// The files that the first part of a probe names.
FoundFiles uprobe_targets(Finder *finder, const char *target);

// uprobe_values.c: the functions of the providers' rows.
void uprobe_describe(System *system, Arena *arena, const Site *site, Signature *signature);
Parameter uprobe_argument(System *system, Arena *arena, const Site *site, size_t index);
Parameter uprobe_result(System *system, Arena *arena, const Site *site);
