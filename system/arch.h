// Everything that depends on the processor. Another architecture is one more table.
#pragma once

#include "system/location.h"

enum { PAGE = 4096 };

typedef struct {
    const char *names; // separated by spaces; the first is the kernel's
    int offset;        // in struct pt_regs
    int dwarf;         // DWARF register number, or -1
} Register;

// Where a function's values are: its parameters at its first instruction, and its result at a
// return instruction. A function with no result has one of type void.
typedef struct {
    Parameters parameters;
    Parameter result;
    size_t stack_bytes; // that a Go caller sets aside
} Placement;

typedef struct {
    const char *name, *kernel_name;
    const Register *registers;
    size_t register_count, registers_size;

    // Offsets in struct pt_regs.
    const int *arguments, *syscall_arguments;
    size_t argument_count;
    const int *go_arguments;
    size_t go_argument_count;
    int goroutine; // the register that points to Go's `g`
    int result, stack_pointer, instruction_pointer, syscall_number;
    int privilege; // its low two bits are non-zero in user mode

    int return_address_size; // what a call pushes on the stack
    int dwarf_stack_pointer, dwarf_return_address;
    uint64_t call_clobbers;     // a bit for each DWARF register that a callee need not keep
    uint32_t compat_status;     // the thread_info.status bit that marks a 32-bit syscall
    const char *syscall_prefix; // of the kernel functions that unpack a syscall's registers
    const char *library_tag;    // how `ldconfig -p` marks this architecture

    const char *const *syscalls; // by number, with gaps
    size_t syscall_count;

    struct {
        uint32_t function, data, relative, indirect;
    } relocations; // of the global offset table

    // The calling conventions of C and C++, and of Go.
    Placement (*place)(Arena *arena, const Type *function, Space space);
    Placement (*place_go)(Arena *arena, const Fields *parameters, const Fields *results);
    // Parses one operand of a USDT note, such as `-8(%rbp)`. A named symbol is left in `*symbol`.
    bool (*parse_operand)(Arena *arena, const char *text, Piece *piece, const char **symbol);
} Arch;

extern const Arch host_arch;

// abi_x86_64.c
Placement x86_64_place(Arena *arena, const Type *function, Space space);
Placement x86_64_place_go(Arena *arena, const Fields *parameters, const Fields *results);

const Register *arch_register(const Arch *arch, const char *name);
// By its offset in struct pt_regs.
const Register *arch_register_at(const Arch *arch, int64_t offset);
const Register *arch_dwarf_register(const Arch *arch, int number);
// The number of the syscall that a `sys_enter_NAME` tracepoint reports, or -1.
int arch_syscall_of_event(const Arch *arch, const char *name);
