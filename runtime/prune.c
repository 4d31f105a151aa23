// Takes out of a function the branches that its constants decide, and the code that only they
// reach.
//
// A copy of a table's operation needs about half of its code. The verifier would find that out too,
// but it analyses all the code first, and then moves the whole program for each piece that it
// drops.
#include "runtime/linker.h"

// What is known on every path to one instruction.
typedef struct {
    bool is_reached, is_dropped;
    uint16_t known; // a bit for each register
    uint32_t values[MAX_BPF_REG];
    size_t new_index;
} Knowledge;

static bool is_jump(const struct bpf_insn *at)
{
    bool is_of_class = BPF_CLASS(at->code) == BPF_JMP || BPF_CLASS(at->code) == BPF_JMP32;
    return is_of_class && BPF_OP(at->code) != BPF_CALL && BPF_OP(at->code) != BPF_EXIT;
}

static void arrive(Knowledge *there, const Knowledge *here)
{
    if (!there->is_reached) {
        *there = (Knowledge){.is_reached = true, .known = here->known};
        memcpy(there->values, here->values, sizeof there->values);
    }
    for (int r = 0; r < MAX_BPF_REG; r++)
        if (!(here->known >> r & 1) || here->values[r] != there->values[r])
            there->known &= ~(1 << r);
}

// Only numbers below 2^31 are followed, on which all widths and signs agree.
static bool second_operand(const Knowledge *here, const struct bpf_insn *at, uint32_t *value)
{
    if (BPF_SRC(at->code) == BPF_K) {
        *value = at->imm;
        return at->imm >= 0;
    }
    *value = here->values[at->src_reg];
    return here->known >> at->src_reg & 1;
}

typedef enum { UNDECIDED, TAKEN, NOT_TAKEN } Decision;

static Decision decide(const Knowledge *here, const struct bpf_insn *at)
{
    uint32_t left = here->values[at->dst_reg], right;
    if (BPF_OP(at->code) == BPF_JA)
        return TAKEN;
    if (!(here->known >> at->dst_reg & 1) || !second_operand(here, at, &right))
        return UNDECIDED;

    switch (BPF_OP(at->code)) {
    case BPF_JEQ:
        return left == right ? TAKEN : NOT_TAKEN;
    case BPF_JNE:
        return left != right ? TAKEN : NOT_TAKEN;
    case BPF_JGT:
        return left > right ? TAKEN : NOT_TAKEN;
    case BPF_JLT:
        return left < right ? TAKEN : NOT_TAKEN;
    default:
        return UNDECIDED;
    }
}

static void execute(Knowledge *here, const struct bpf_insn *at)
{
    enum { CALL_CLOBBERS = (1 << BPF_REG_6) - 1 };
    int class = BPF_CLASS(at->code), target = 1 << at->dst_reg;
    if (at->code == (BPF_JMP | BPF_CALL))
        here->known &= ~CALL_CLOBBERS;
    if (class == BPF_STX && BPF_MODE(at->code) == BPF_ATOMIC)
        here->known &= ~(1 << BPF_REG_0 | 1 << at->src_reg);
    if (class == BPF_LD || class == BPF_LDX)
        here->known &= ~target;
    if (class != BPF_ALU && class != BPF_ALU64)
        return;

    uint32_t operand;
    bool has_operand = second_operand(here, at, &operand);
    if (has_operand && BPF_OP(at->code) == BPF_MOV) {
        here->values[at->dst_reg] = operand;
        here->known |= target;
    } else if (has_operand && BPF_OP(at->code) == BPF_AND) {
        here->values[at->dst_reg] &= operand;
    } else {
        here->known &= ~target;
    }
}

// One pass in order is enough, since nothing is assumed where a jump comes back to.
static void follow(struct bpf_insn *code, size_t count, Knowledge *all)
{
    all[0].is_reached = true;
    for (size_t i = 0; i < count; i++)
        if (is_jump(&code[i]) && code[i].off < 0)
            all[i + 1 + code[i].off].is_reached = true;

    for (size_t i = 0; i < count; i++) {
        Knowledge here = all[i];
        struct bpf_insn *at = &code[i];
        if (!here.is_reached || at->code == (BPF_JMP | BPF_EXIT))
            continue;

        Decision decision = is_jump(at) ? decide(&here, at) : NOT_TAKEN;
        if (decision == TAKEN)
            *at = (struct bpf_insn){.code = BPF_JMP | BPF_JA, .off = at->off};
        if (decision != NOT_TAKEN)
            arrive(&all[i + 1 + at->off], &here);
        all[i].is_dropped = is_jump(at) && decision == NOT_TAKEN;

        if (at->code) // or else it is the second half of a wide load
            execute(&here, at);
        if (decision != TAKEN)
            arrive(&all[i + 1], &here);
    }
}

// A loop's head counted as reached before anything was known to lead there.
static void drop_unreached(const struct bpf_insn *code, size_t count, Knowledge *all)
{
    for (size_t i = 0; i <= count; i++)
        all[i].is_reached = !i;

    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (size_t i = 0; i < count; i++) {
            const struct bpf_insn *at = &code[i];
            if (!all[i].is_reached || at->code == (BPF_JMP | BPF_EXIT))
                continue;
            if (is_jump(at) && !all[i].is_dropped) {
                has_grown |= at->off < 0 && !all[i + 1 + at->off].is_reached;
                all[i + 1 + at->off].is_reached = true;
            }
            all[i + 1].is_reached |= at->code != (BPF_JMP | BPF_JA);
        }
    }
    for (size_t i = 0; i < count; i++)
        all[i].is_dropped |= !all[i].is_reached;
}

static void drop_jumps_to_next(const struct bpf_insn *code, size_t count, Knowledge *all)
{
    size_t next_kept = count;
    for (size_t i = count; i--;) {
        if (code[i].code == (BPF_JMP | BPF_JA) && code[i].off >= 0 &&
            i + 1 + code[i].off <= next_kept)
            all[i].is_dropped = true;
        if (!all[i].is_dropped)
            next_kept = i;
    }
}

size_t prune_function(struct bpf_insn *code, const void **notes, size_t count)
{
    Arena *arena = arena_new();
    Knowledge *all = arena_alloc(arena, (count + 1) * sizeof *all);
    follow(code, count, all);
    drop_unreached(code, count, all);
    drop_jumps_to_next(code, count, all);

    size_t kept = 0;
    for (size_t i = 0; i <= count; i++) {
        all[i].new_index = kept;
        kept += i < count && !all[i].is_dropped;
    }
    for (size_t i = 0; i < count; i++) {
        size_t to = all[i].new_index;
        if (all[i].is_dropped)
            continue;
        if (is_jump(&code[i]))
            code[i].off = (int16_t)(all[i + 1 + code[i].off].new_index - to - 1);
        code[to] = code[i];
        notes[to] = notes[i];
    }
    arena_free(arena);
    return kept;
}
