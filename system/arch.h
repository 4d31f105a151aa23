// Everything that depends on the processor. Another architecture is one more table.
#pragma once

#include "system/location.h"

enum { PAGE = 4096 };

typedef struct {
    const char *names; // separated by spaces; the first is the kernel's
    int offset;        // in struct pt_regs
    int dwarf;         // DWARF register number, or -1
} Register;

typedef struct {
    const char *name, *kernel_name;
    const Register *registers;
    size_t register_count, registers_size;

    // Offsets in struct pt_regs.
    const int *arguments, *syscall_arguments;
    size_t argument_count;
    int result, stack_pointer, instruction_pointer, syscall_number;
    int privilege; // its low two bits are non-zero in user mode

    int return_address_size; // what a call pushes on the stack
    int dwarf_stack_pointer, dwarf_return_address;
    uint32_t compat_status;     // the thread_info.status bit that marks a 32-bit syscall
    const char *syscall_prefix; // of the kernel functions that unpack a syscall's registers
    const char *library_tag;    // how `ldconfig -p` marks this architecture

    const char *const *syscalls; // by number, with gaps
    size_t syscall_count;

    // Where the calling convention puts each parameter of `function` at its first instruction.
    Parameters (*place_parameters)(Arena *arena, const Type *function, Space space);
    // Parses one operand of a USDT note, such as `-8(%rbp)`. A named symbol is left in `*symbol`.
    bool (*parse_operand)(Arena *arena, const char *text, Piece *piece, const char **symbol);
} Arch;

extern const Arch host_arch;

const Register *arch_register(const Arch *arch, const char *name);
const Register *arch_dwarf_register(const Arch *arch, int number);
// The number of the syscall that a `sys_enter_NAME` tracepoint reports, or -1.
int arch_syscall_of_event(const Arch *arch, const char *name);
