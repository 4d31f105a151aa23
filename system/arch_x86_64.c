// x86-64: registers, syscalls and assembler operands.
#include <asm/ptrace.h>
#include <ctype.h>
#include <elf.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/text.h"
#include "system/arch.h"

#define AT(field) ((int)offsetof(struct pt_regs, field))

static const Register registers[] = {
    {"ax rax eax al", AT(rax), 0},
    {"dx rdx edx dl", AT(rdx), 1},
    {"cx rcx ecx cl", AT(rcx), 2},
    {"bx rbx ebx bl", AT(rbx), 3},
    {"si rsi esi sil", AT(rsi), 4},
    {"di rdi edi dil", AT(rdi), 5},
    {"bp rbp ebp bpl", AT(rbp), 6},
    {"sp rsp esp spl", AT(rsp), 7},
    {"r8 r8d r8w r8b", AT(r8), 8},
    {"r9 r9d r9w r9b", AT(r9), 9},
    {"r10 r10d r10w r10b", AT(r10), 10},
    {"r11 r11d r11w r11b", AT(r11), 11},
    {"r12 r12d r12w r12b", AT(r12), 12},
    {"r13 r13d r13w r13b", AT(r13), 13},
    {"r14 r14d r14w r14b", AT(r14), 14},
    {"r15 r15d r15w r15b", AT(r15), 15},
    {"ip rip", AT(rip), 16},
    {"flags eflags", AT(eflags), -1},
    {"cs", AT(cs), -1},
    {"ss", AT(ss), -1},
    {"orig_ax orig_rax", AT(orig_rax), -1},
};

static const int arguments[] = {AT(rdi), AT(rsi), AT(rdx), AT(rcx), AT(r8), AT(r9)};
static const int go_arguments[] = {AT(rax), AT(rbx), AT(rcx), AT(rdi), AT(rsi),
                                   AT(r8),  AT(r9),  AT(r10), AT(r11)};
static const int syscall_arguments[] = {AT(rdi), AT(rsi), AT(rdx), AT(r10), AT(r8), AT(r9)};

// The build lists the syscalls up to 450 from the system's headers. Later ones are named here,
// because the running kernel is often newer than those headers.
static const char *const syscalls[] = {
#include "syscalls.inc"
    [451] = "cachestat", "fchmodat2",         "map_shadow_stack", "futex_wake",
    "futex_wait",        "futex_requeue",     "statmount",        "listmount",
    "lsm_get_self_attr", "lsm_set_self_attr", "lsm_list_modules", "mseal",
    "setxattrat",        "getxattrat",        "listxattrat",      "removexattrat",
    "open_tree_attr",    "file_getattr",      "file_setattr",     "listns",
    "rseq_slice_yield",  [335] = "uretprobe", "uprobe",
};

static bool parse_register(Arena *arena, const char **text, Piece *piece)
{
    if (**text != '%')
        return false;
    size_t length = strcspn(++*text, ",)");
    char *name = arena_strndup(arena, *text, length);
    *text += length;
    bool high_byte = is_word_in(name, "ah bh ch dh");
    if (high_byte)
        name[1] = 'l';
    const Register *found = arch_register(&host_arch, name);
    if (!found)
        return false;
    piece_add(arena, piece, STEP_CONTEXT, found->offset);
    if (high_byte) {
        piece_add(arena, piece, STEP_CONSTANT, 8);
        piece_add(arena, piece, STEP_SHIFT_RIGHT, 0);
    }
    return true;
}

// A sum of numbers and at most one symbol, such as `8+table`.
static int64_t parse_displacement(Arena *arena, const char **text, const char **symbol)
{
    uint64_t sum = 0;
    while (**text && **text != '(') {
        char *end;
        sum += strtoull(*text, &end, 0);
        if (end == *text) {
            *text += **text == '+';
            size_t length = strcspn(*text + !!**text, "+-(") + !!**text;
            *symbol = arena_strndup(arena, *text, length);
            end = (char *)*text + length;
        }
        *text = end;
    }
    return (int64_t)sum;
}

// `(base,index,scale)`, each part optional.
static bool parse_address(Arena *arena, const char *text, Piece *piece)
{
    if (*++text != ',') {
        if (!parse_register(arena, &text, piece))
            return false;
        piece_add(arena, piece, STEP_ADD, 0);
    }
    if (*text == ',') {
        text++;
        if (!parse_register(arena, &text, piece))
            return false;
        bool scaled = text[0] == ',' && isdigit((unsigned char)text[1]);
        piece_add(arena, piece, STEP_CONSTANT, scaled ? text[1] - '0' : 1);
        piece_add(arena, piece, STEP_MULTIPLY, 0);
        piece_add(arena, piece, STEP_ADD, 0);
        text += scaled ? 2 : 0;
    }
    return same(text, ")");
}

static bool parse_operand(Arena *arena, const char *text, Piece *piece, const char **symbol)
{
    if (*text == '%')
        return parse_register(arena, &text, piece) && !*text;
    piece->in_memory = *text != '$';
    text += !piece->in_memory;
    piece_add(arena, piece, STEP_CONSTANT, parse_displacement(arena, &text, symbol));
    if (!*text || (*symbol && same(text, "(%rip)")))
        return true;
    return piece->in_memory && parse_address(arena, text, piece);
}

const Arch host_arch = {
    .name = "x86_64",
    .kernel_name = "x86",
    .registers = registers,
    .register_count = COUNT_OF(registers),
    .registers_size = sizeof(struct pt_regs),
    .arguments = arguments,
    .syscall_arguments = syscall_arguments,
    .argument_count = COUNT_OF(arguments),
    .go_arguments = go_arguments,
    .go_argument_count = COUNT_OF(go_arguments),
    .goroutine = AT(r14),
    .result = AT(rax),
    .stack_pointer = AT(rsp),
    .instruction_pointer = AT(rip),
    .syscall_number = AT(orig_rax),
    .privilege = AT(cs),
    .return_address_size = 8,
    .dwarf_stack_pointer = 7,
    .dwarf_return_address = 16,
    .call_clobbers = ~0xf0c8ULL, // all but bx, bp, sp and r12 to r15
    .compat_status = 2,          // TS_COMPAT
    .syscall_prefix = "__x64_sys_",
    .library_tag = "x86-64",
    .syscalls = syscalls,
    .syscall_count = COUNT_OF(syscalls),
    .relocations = {.function = R_X86_64_JUMP_SLOT,
                    .data = R_X86_64_GLOB_DAT,
                    .relative = R_X86_64_RELATIVE,
                    .indirect = R_X86_64_IRELATIVE},
    .place = x86_64_place,
    .place_go = x86_64_place_go,
    .parse_operand = parse_operand,
};
