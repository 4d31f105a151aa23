// BPF functions, and the memory that they work in. The stack has 512 bytes for all frames
// together, so only a program's own frame keeps a few small values there. The rest goes to the
// scratch space: an array with an element for each CPU, one array for each loaded program.
#include <sys/param.h>

#include "codegen/gen.h"
#include "system/features.h"

enum { STACK_BUDGET = 96, FRAMES_PER_CPU = 16 };

void frame_begin(Gen *gen, Frame *frame, const char *name, size_t parameters)
{
    *frame = (Frame){.outer = gen->frame,
                     .depth = gen->frame ? gen->frame->depth + 1 : 0,
                     .function = ir_function(gen, name, parameters),
                     .resume = LLVMGetInsertBlock(gen->builder)};
    gen->frame = frame;
    frame->locals = ir_block(gen);
    frame->leave = ir_block(gen);
    frame->setup = ir_block(gen);
    ir_enter(gen, frame->setup);
}

// The builder must be in the block that returns.
void frame_end(Gen *gen, Frame *frame, Ref result)
{
    LLVMBuildRet(gen->builder, ir_word(gen, result));
    if (frame->stack)
        LLVMSetOperand(frame->stack, 0, word(gen, frame->stack_size / 8));
    ir_enter(gen, frame->locals);
    LLVMBuildBr(gen->builder, LLVMGetNextBasicBlock(frame->leave));
    gen->frame = frame->outer;
    if (frame->resume)
        ir_enter(gen, frame->resume);
}

Ref frame_parameter(Gen *gen, unsigned index)
{
    return ir_pointer(gen, LLVMGetParam(gen->frame->function, index));
}

bool turns_preemption_off(Gen *gen)
{
    if (gen->site->mechanism->exclusion != EXCLUDES_NOTHING ||
        !feature_present(gen->system, FEATURE_PREEMPT_GUARD))
        return false;
    return !gen->instance->use_count || feature_present(gen->system, FEATURE_GUARDED_CALLS);
}

// Linux 6.13 and 6.14 can put a program's stack in per-CPU memory, which a preempting run would
// overwrite, yet allow no call to a table with preemption off. They leave the stack alone in a
// program that has a tail call, even one that is never made.
void gen_keep_own_stack(Gen *gen)
{
    if (gen->site->mechanism->exclusion == EXCLUDES_NOTHING && !turns_preemption_off(gen) &&
        feature_present(gen->system, FEATURE_PRIVATE_STACKS))
        ir_dead_helper(gen, BPF_FUNC_tail_call);
}

static bool shares_frames(Gen *gen)
{
    return is_preemptible(gen->site->mechanism) && !turns_preemption_off(gen);
}

Ref gen_cpu(Gen *gen)
{
    uint64_t last = system_cpus(gen->system) - 1;
    Ref cpu = HELPER0(gen, get_smp_processor_id);
    return last & (last + 1) ? ir_bounded(gen, ir_wrap(gen, cpu, 32, false), last)
                             : ir_opn(gen, LLVMAnd, cpu, last);
}

static Ref find_scratch(Gen *gen, Ref index)
{
    Ref key = ir_cell(gen, index);
    return ir_pointer(gen,
                      HELPER(gen, map_lookup_elem, storage_map(gen, gen->scratch_storage), key));
}

// Where preemption stays on, each run claims one of its CPU's frames by its first word.
static Ref claim_scratch(Gen *gen, Block give_up)
{
    Ref first = ir_opn(gen, LLVMMul, gen_cpu(gen), FRAMES_PER_CPU);
    Block claimed = ir_block(gen);
    Loop loop = ir_loop(gen, FRAMES_PER_CPU);
    Ref frame = find_scratch(gen, ir_op(gen, LLVMAdd, first, loop.index));
    ir_goto_if(gen, ir_not(gen, frame), loop.done);
    ir_goto_if(gen, ir_swap_if(gen, frame, word(gen, 0), word(gen, 1)), claimed);
    ir_end_loop(gen, &loop);
    gen_count(gen,
              (Counter){"scratch", gen->site->probe,
                        "too many runs of this clause were preempted at once, so it was skipped",
                        gen->site->span});
    LLVMBuildBr(gen->builder, give_up);
    ir_enter(gen, claimed);
    return frame;
}

// The first use adds the lookup to the start of the program.
Ref gen_scratch(Gen *gen)
{
    Frame *frame = gen->frame;
    if (frame->scratch)
        return frame->scratch;
    Block here = LLVMGetInsertBlock(gen->builder);
    bool pooled = shares_frames(gen);
    gen->scratch_storage = gen_storage(
        gen, (Storage){"scratch", BPF_MAP_TYPE_ARRAY, 4, 0,
                       system_cpus(gen->system) * (pooled ? FRAMES_PER_CPU : 1), .per_load = true});
    ir_enter(gen, frame->setup);
    frame->scratch =
        pooled ? claim_scratch(gen, frame->last_iteration) : find_scratch(gen, gen_cpu(gen));
    ir_goto_if(gen, ir_not(gen, frame->scratch), frame->last_iteration);
    frame->setup = LLVMGetInsertBlock(gen->builder);
    ir_enter(gen, here);
    return frame->scratch;
}

void gen_release_scratch(Gen *gen)
{
    if (!gen->frame->scratch)
        return;
    gen->program->storages.at[gen->scratch_storage].value_size =
        round_up(gen->scratch_size, CACHE_LINE);
    if (shares_frames(gen))
        ir_store_shared(gen, gen->frame->scratch, 0, word(gen, 0));
}

static size_t take_scratch(Gen *gen, size_t size)
{
    size_t offset = gen->scratch_used;
    gen->scratch_used += round_up(size, 8);
    gen->scratch_size = MAX(gen->scratch_size, gen->scratch_used);
    return offset;
}

Ref gen_bytes(Gen *gen, size_t size)
{
    Frame *frame = gen->frame;
    size = round_up(MAX(size, 8), 8);
    if (frame->outer || size > NARROW_SIZE || frame->stack_used + size > STACK_BUDGET)
        return ir_at(gen, gen_scratch(gen), take_scratch(gen, size));
    if (!frame->stack)
        frame->stack = ir_cell(gen, NULL); // frame_end sets its size
    frame->stack_used += size;
    frame->stack_size = MAX(frame->stack_size, frame->stack_used);
    return ir_at(gen, frame->stack, frame->stack_used - size);
}

// The verifier is strict about unaligned and variable offsets only on the stack.
Ref gen_temporary(Gen *gen, const Type *type)
{
    bool has_words_only = type_is_scalar(type) || type->kind == TY_OPAQUE;
    return has_words_only ? gen_bytes(gen, type_slot_size(type))
                          : ir_at(gen, gen_scratch(gen), take_scratch(gen, MAX(type->size, 8)));
}

Home *gen_home(Gen *gen, size_t size, bool may_be_local)
{
    if (may_be_local && size == 8 && !gen->instance->has_loops)
        return NEW(gen->arena, Home, .local = ir_cell(gen, NULL));
    return NEW(gen->arena, Home, .offset = take_scratch(gen, MAX(size, 8)));
}

Ref home_address(Gen *gen, const Home *home)
{
    return home->local ? home->local : ir_at(gen, gen_scratch(gen), home->offset);
}

Ref variable_address(Gen *gen, const Variable *variable)
{
    return home_address(gen, variable->home);
}
