// Asks the kernel about one symbol. Its lists of them take longer to read than all the rest of a
// small script's start-up.
#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

#include "base/text.h"
#include "system/btf.h"
#include "system/kallsyms.h"
#include "system/perf.h"

enum { LONGEST_NAME = 256 };

static int load_lookup(void)
{
    enum { MOVE = BPF_ALU64 | BPF_MOV, ADD = BPF_ALU64 | BPF_ADD, WORD = BPF_MEM | BPF_DW };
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
