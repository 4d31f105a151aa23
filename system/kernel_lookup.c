// Asks the kernel about one symbol. Its lists of them take longer to read than all the rest of a
// small script's start-up.
#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "system/btf.h"
#include "system/kallsyms.h"
#include "system/perf.h"

enum { LONGEST_NAME = 256 };
enum { MOVE = BPF_ALU64 | BPF_MOV, ADD = BPF_ALU64 | BPF_ADD, WORD = BPF_MEM | BPF_DW };

static int load_lookup(void)
{
    // The context holds the name, and the address replaces it. Helpers need both on the stack.
    static const struct bpf_insn code[] = {
        {MOVE | BPF_X, BPF_REG_6, BPF_REG_1},
        {MOVE | BPF_X, BPF_REG_7, BPF_REG_10},
        {ADD, BPF_REG_7, .imm = -LONGEST_NAME},
        {MOVE | BPF_X, BPF_REG_1, BPF_REG_7},
        {MOVE, BPF_REG_2, .imm = LONGEST_NAME},
        {MOVE | BPF_X, BPF_REG_3, BPF_REG_6},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_read_kernel},
        {MOVE | BPF_X, BPF_REG_1, BPF_REG_7},
        {MOVE, BPF_REG_2, .imm = LONGEST_NAME},
        {MOVE, BPF_REG_3},
        {ADD, BPF_REG_7, .imm = -8},
        {BPF_ST | WORD, BPF_REG_7},
        {MOVE | BPF_X, BPF_REG_4, BPF_REG_7},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_kallsyms_lookup_name},
        {BPF_LDX | WORD, BPF_REG_1, BPF_REG_7},
        {BPF_STX | WORD, BPF_REG_6, BPF_REG_1},
        {BPF_JMP | BPF_EXIT},
    };
    LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_flags = BPF_F_SLEEPABLE);
    return bpf_prog_load(BPF_PROG_TYPE_SYSCALL, "sonde_lookup", "GPL", code, COUNT_OF(code),
                         &options);
}

void kernel_addresses(const char *const *names, size_t count, uint64_t *addresses)
{
    int program = load_lookup();
    for (size_t i = 0; i < count; i++) {
        uint64_t context[LONGEST_NAME / 8] = {0};
        strncpy((char *)context, names[i], LONGEST_NAME - 1);
        LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = context, .ctx_size_in = sizeof context);
        addresses[i] = bpf_prog_test_run_opts(program, &run) || run.retval ? 0 : context[0];
    }
    if (program >= 0)
        close(program);
}

// The helper takes its format only from a map that cannot change.
static int create_format(void)
{
    static const char format[8] = "%pS";
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_RDONLY_PROG);
    int map = bpf_map_create(BPF_MAP_TYPE_ARRAY, "format", 4, sizeof format, 1, &options);
    bpf_map_update_elem(map, &(uint32_t){0}, format, BPF_ANY);
    bpf_map_freeze(map);
    return map;
}

// The context holds an address, and `name+0x4/0x330 [module]` replaces it.
static int load_describer(void)
{
    enum { TEXT = -8 - LONGEST_NAME };
    int format = create_format();
    const struct bpf_insn call[] = {
        {MOVE | BPF_X, BPF_REG_6, BPF_REG_1},
        {BPF_LDX | WORD, BPF_REG_1, BPF_REG_6},
        {BPF_STX | WORD, BPF_REG_10, BPF_REG_1, .off = -8},
        {MOVE | BPF_X, BPF_REG_1, BPF_REG_10},
        {ADD, BPF_REG_1, .imm = TEXT},
        {MOVE, BPF_REG_2, .imm = LONGEST_NAME},
        {BPF_LD | BPF_IMM | BPF_DW, BPF_REG_3, BPF_PSEUDO_MAP_VALUE, .imm = format},
        {0},
        {MOVE | BPF_X, BPF_REG_4, BPF_REG_10},
        {ADD, BPF_REG_4, .imm = -8},
        {MOVE, BPF_REG_5, .imm = 8},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_snprintf},
    };

    struct bpf_insn code[COUNT_OF(call) + 3 * LONGEST_NAME / 8 + 1], *next = code;
    for (int at = 0; at < LONGEST_NAME; at += 8)
        *next++ = (struct bpf_insn){BPF_ST | WORD, BPF_REG_10, .off = (short)(TEXT + at)};
    next = mempcpy(next, call, sizeof call);
    for (int at = 0; at < LONGEST_NAME; at += 8) {
        *next++ =
            (struct bpf_insn){BPF_LDX | WORD, BPF_REG_1, BPF_REG_10, .off = (short)(TEXT + at)};
        *next++ = (struct bpf_insn){BPF_STX | WORD, BPF_REG_6, BPF_REG_1, .off = (short)at};
    }
    *next = (struct bpf_insn){BPF_JMP | BPF_EXIT};

    LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_flags = BPF_F_SLEEPABLE);
    int program = bpf_prog_load(BPF_PROG_TYPE_SYSCALL, "sonde_describe", "GPL", code,
                                COUNT_OF(code), &options);
    close(format);
    return program;
}

bool kernel_symbol_at(System *system, Arena *arena, uint64_t address, KernelSymbol *symbol)
{
    if (!system->describer) {
        system->describer = load_describer();
        arena_defer_close(system->arena, system->describer);
    }

    uint64_t context[LONGEST_NAME / 8 + 1] = {address};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = context, .ctx_size_in = LONGEST_NAME);
    if (bpf_prog_test_run_opts(system->describer, &run))
        return false;

    const char *text = (const char *)context, *plus = strchr(text, '+'),
               *bracket = strchr(text, '[');
    if (!plus)
        return false;
    *symbol = (KernelSymbol){
        .address = address - strtoull(plus + 1, NULL, 16),
        .name = arena_strndup(arena, text, plus - text),
        .module = bracket ? arena_strndup(arena, bracket + 1, strcspn(bracket + 1, " ]")) : NULL,
    };
    return true;
}

// The kernel refuses a kprobe on a shared name before it finds that the offset is impossible.
static bool is_refused_as_shared(int pmu, const char *name)
{
    struct perf_event_attr attr = {
        .type = pmu, .kprobe_func = (uintptr_t)name, .probe_offset = UINT32_MAX};
    int event = perf_open(attr, -1, 0);
    if (event >= 0)
        close(event);
    return event == -EADDRNOTAVAIL;
}

uint64_t kernel_sole_function(System *system, const char *name)
{
    int pmu = perf_pmu_type(system->arena, "kprobe");
    uint64_t address = 0;
    // Many drivers have a type_show, so it tells whether this kernel makes that check.
    if (pmu >= 0 && kernel_function_id(system, name) && is_refused_as_shared(pmu, "type_show") &&
        !is_refused_as_shared(pmu, name))
        kernel_addresses(&name, 1, &address);
    return address;
}
