// An ELF file of a user program: symbols, USDT notes, and the way to its debug information.
#pragma once

#include <elfutils/libdwfl.h>

#include "system/system.h"

typedef struct {
    const char *name;
    uint64_t address, size;
    bool is_function, is_indirect, is_global;
} Symbol;

typedef VEC(Symbol) Symbols;

typedef struct {
    const char *provider, *name, *operands;
    uint64_t address, semaphore;
} UsdtNote;

typedef VEC(UsdtNote) UsdtNotes;

// Addresses are the file's own virtual addresses, before any relocation.
typedef struct {
    System *system;
    Arena *arena;
    Dwfl *session;
    Dwfl_Module *module;
    Elf *elf;
    uint64_t start;      // in the file, if that is an archive
    bool is_relocatable; // loaded at an address of the kernel's choosing
    Symbols symbols;     // sorted by address; read them through binary_symbols()
    bool symbols_read;
    struct DebugInfo *debug;
    Table frames; // what the runtime has found at each address
} Binary;

// Each file is opened once, whatever path leads to it. NULL, with errno set, if it is not ELF.
Binary *binary_open(System *system, const char *path);
// The same, for a file that should stay open only as long as `arena`, which holds `opened`.
Binary *binary_open_in(System *system, Arena *arena, Table *opened, const char *path);
// An object file, with its debug information relocated. Takes over the descriptor.
Binary *binary_open_object(System *system, Arena *arena, int fd);

const Symbols *binary_symbols(Binary *binary);
const Symbol *binary_find(Binary *binary, const char *name);
const Symbol *binary_symbol_at(Binary *binary, uint64_t address);
bool binary_offset_of(const Binary *binary, uint64_t address, uint64_t *offset);
bool binary_address_of(const Binary *binary, uint64_t offset, uint64_t *address);
UsdtNotes binary_usdt_notes(const Binary *binary, Arena *arena);

// The C++ or Rust name behind a symbol, or the symbol itself.
const char *demangle(Arena *arena, const char *symbol);
