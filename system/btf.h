// Types from BTF: the kernel's, a module's, or a BPF object's.
#pragma once

#include "system/system.h"

struct btf;
typedef struct Btf Btf;

// `btf` must outlive the arena.
Btf *btf_wrap(Arena *arena, const struct btf *btf);
const Type *btf_type(Btf *btf, uint32_t id);
// The id of the type of that BTF_KIND_* and name, or 0.
uint32_t btf_find(Btf *btf, const char *name, int kind);
const Type *btf_function(Btf *btf, const char *name);
const struct btf *btf_raw(const Btf *btf);

// The BTF of a module, or of the kernel itself for NULL or "vmlinux". NULL if there is none.
Btf *kernel_btf(System *system, const char *module);
Strings kernel_btf_modules(System *system);

// `name` is as C spells it: `struct file`, `enum pid_type`, `pid_t`. The search starts in
// `module`, which may be NULL, and goes on through the kernel and then the other modules.
const Type *kernel_type(System *system, const char *module, const char *name);
// Searches the kernel only, for names that are quite likely not types at all.
const Type *kernel_core_type(System *system, const char *name);
// Returns the enum that has this enumerator.
const Type *kernel_enumerator(System *system, const char *module, const char *name,
                              uint64_t *value);
// The type of a per-CPU variable. `module` may be NULL.
const Type *kernel_variable(System *system, const char *module, const char *name);
uint32_t kernel_function_id(System *system, const char *name);
// The offset of a member path such as "mm" or "thread_info.status", or -1.
int kernel_offset(System *system, const char *type_name, const char *path);
// The names of the structs, unions and enums that match, as C spells them.
Strings kernel_type_names(System *system, Arena *arena, const char *pattern);
