// A program that can be preempted turns preemption off while it uses per-CPU memory. From Linux
// 6.13 that can include its stack, whose size is known only once LLVM has run. So codegen always
// emits the two calls, which can cost as much as a small action, and they are taken out here.
#include "runtime/linker.h"
#include "system/btf.h"

// The kernel rounds a frame up to 16 bytes, and leaves one under 64 on the task's own stack.
enum { LARGEST_OWN_FRAME = 48 };

// NOLINTNEXTLINE(misc-redundant-expression): two of these are 0.
enum { ADD_CONSTANT = BPF_ALU64 | BPF_ADD | BPF_K };

static bool reaches_deep(const struct bpf_insn *at)
{
    if (at->code == (BPF_ALU64 | BPF_MOV | BPF_X) && at->src_reg == BPF_REG_10)
        return at[1].code != ADD_CONSTANT || at[1].dst_reg != at->dst_reg ||
               at[1].imm < -LARGEST_OWN_FRAME;
    return (at->src_reg == BPF_REG_10 || at->dst_reg == BPF_REG_10) && at->off < -LARGEST_OWN_FRAME;
}

static bool calls(System *system, const struct bpf_insn *at, const char *kfunc)
{
    return at->code == (BPF_JMP | BPF_CALL) && at->src_reg == BPF_PSEUDO_KFUNC_CALL &&
           (uint32_t)at->imm == kernel_function_id(system, kfunc);
}

void drop_guard_if_stack_is_small(System *system, Linked *linked)
{
    EACH (at, linked->instructions)
        if (reaches_deep(at))
            return;
    EACH (at, linked->instructions)
        if (calls(system, at, GUARD_BEGIN) || calls(system, at, GUARD_END))
            *at = (struct bpf_insn){.code = BPF_JMP | BPF_JA};
}
