// An ELF file of a user program: its bytes, symbols and imports, its USDT notes, and the way to its
// debug information. Addresses are the file's own virtual addresses, before any relocation.
#pragma once

#include <elfutils/libdwfl.h>

#include "system/system.h"

typedef struct {
    const char *name;
    const char *version; // such as "GLIBC_2.14", or NULL
    uint64_t address, size;
    bool is_function, is_global;
    bool is_indirect; // an IFUNC: the code at `address` only chooses the real function
} Symbol;

typedef VEC(Symbol) Symbols;
typedef VEC(uint64_t) Addresses;

typedef struct {
    const char *provider, *name, *operands;
    uint64_t address, semaphore;
} UsdtNote;

typedef VEC(UsdtNote) UsdtNotes;

// A word of the global offset table, and what the dynamic linker puts there.
typedef struct {
    uint64_t slot;
    const char *name, *version; // NULL for an address in the file itself
    uint64_t address;           // that address, if it is fixed
    bool is_indirect;           // chosen by one of the file's own IFUNCs
} Import;

typedef struct {
    System *system;
    Arena *arena;
    Dwfl *session;
    Dwfl_Module *module;
    Elf *elf;
    int fd;              // of the file on disk, which stays this file whatever its path comes to be
    uint64_t start;      // in the file, if that is an archive
    bool is_relocatable; // loaded at an address of the kernel's choosing
    bool is_32_bit;

    // Each is read on first use.
    Symbols symbols;
    bool symbols_read;
    Table cold_parts;
    struct Imports *imports;
    struct GoTable *go;
    struct DebugInfo *debug;
    Table frames; // what the runtime has found at each address
} Binary;

// binary.c
// Each file is opened once, whatever path leads to it. NULL, with errno set, if it is not ELF.
Binary *binary_open(System *system, const char *path);
// The same for a file that is opened by `route`, but is or was called `path`.
Binary *binary_open_as(System *system, const char *route, const char *path);
// A file of its own, which lasts as long as `arena`. Takes over the descriptor.
Binary *binary_adopt(System *system, Arena *arena, int fd, const char *path);
// An object file, with its debug information relocated. Takes over the descriptor.
Binary *binary_open_object(System *system, Arena *arena, int fd);

bool binary_offset_of(const Binary *binary, uint64_t address, uint64_t *offset);
bool binary_address_of(const Binary *binary, uint64_t offset, uint64_t *address);
// The bytes from an address to the end of its segment, or NULL.
const void *binary_bytes(const Binary *binary, uint64_t address, size_t *size);
// Returns false unless all `size` bytes are in the file.
bool binary_read(const Binary *binary, uint64_t address, void *into, size_t size);
bool binary_is_code(const Binary *binary, uint64_t address);
// The first segment of a PT_* type.
bool binary_segment(const Binary *binary, uint32_t type, GElf_Phdr *segment);
Elf_Scn *binary_section(const Binary *binary, const char *name, GElf_Shdr *header);
UsdtNotes binary_usdt_notes(const Binary *binary, Arena *arena);

// binary_symbols.c
// Sorted by address. Among aliases, the one that people would write comes last.
const Symbols *binary_symbols(Binary *binary);
const Symbol *binary_find(Binary *binary, const char *name);
const Symbol *binary_symbol_at(Binary *binary, uint64_t address);
// Whether it names code that the compiler moved out of a function, and that is entered by a jump.
bool symbol_is_cold_part(const Symbol *symbol);
// The cold part of a function, if its name tells for certain.
const Symbol *binary_cold_part(Binary *binary, const Symbol *function);

// binary_imports.c
// The version of the dynamic symbol with this index, or NULL.
const char *binary_symbol_version(Binary *binary, size_t index);
const Import *binary_import_at(Binary *binary, uint64_t slot);
const Import *binary_import_named(Binary *binary, const char *name);
// Whether it names a library that matches the pattern among those that it needs.
bool binary_needs(Binary *binary, const char *pattern);
bool binary_is_executable(Binary *binary);
