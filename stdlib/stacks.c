// Stack traces. A stack is a value that holds its frames, so there is no table of stacks to
// overflow or collide in.
#include <stdlib.h>
#include <sys/param.h>

#include "stdlib/stdlib.h"
#include "system/btf.h"

enum { KERNEL_STACK, USER_STACK, UNWOUND_STACK };
enum { USUAL_DEPTH = 127, GREATEST_DEPTH = 1024, COPIED_PAGES = 4, MOST_PENDING_RETURNS = 16 };

static Expr *check_stack(Checker *checker, Expr *call)
{
    long kind = call->builtin->data;
    Type *type =
        NEW(checker->arena, Type, .kind = TY_STACK, .count = USUAL_DEPTH,
            .space = kind == KERNEL_STACK ? SPACE_KERNEL : SPACE_USER,
            .stack_mode = checker->config->stack_mode, .is_unwound = kind == UNWOUND_STACK);
    EACH (each, call->operands) {
        const Expr *option = *each;
        if (option->kind == E_WORD && each == call->operands.at &&
            config_stack_mode(option->text) >= 0)
            type->stack_mode = config_stack_mode(option->text);
        else if (option->kind == E_CONSTANT && option->number >= 1 &&
                 option->number <= GREATEST_DEPTH)
            type->count = option->number;
        else
            return fail(checker, option->span,
                        "a stack takes a mode (bpftrace, perf, raw or build_id) and a constant "
                        "depth from 1 to %d",
                        GREATEST_DEPTH);
    }
    type->size = sizeof(StackHeader) + (type->is_unwound ? checker->system->arch->registers_size +
                                                               (size_t)COPIED_PAGES * PAGE
                                                         : 8 * (size_t)type->count);
    if (type->is_unwound && !allow_unstable(checker, call, checker->config->unstable_dw_ustack))
        return poison(checker, call->span);
    return with_type(call, type);
}

// The most frames that the kernel gives, whatever is asked for.
static size_t kernel_depth(Arena *arena)
{
    const char *text = read_file(arena, "/proc/sys/kernel/perf_event_max_stack", 32, NULL);
    return text ? strtoul(text, NULL, 10) : USUAL_DEPTH;
}

static void count_if_cut(Gen *gen, const Expr *call, Ref bytes)
{
    size_t limit = kernel_depth(gen->arena);
    bool has_own_depth = call->operands.count && LAST(call->operands)->kind == E_CONSTANT;
    if (has_own_depth && call->type->count <= limit)
        return;

    size_t most = MIN(limit, call->type->count);
    const char *remedy = most < limit ? "ask for more, as in ustack(500)"
                                      : "kernel.perf_event_max_stack is the limit";
    gen_count_if(
        gen, ir_isn(gen, LLVMIntUGE, bytes, 8 * most),
        (Counter){
            .kind = "stack_cut",
            .subject = gen->site->probe,
            .message = arena_printf(gen->arena, "a stack was cut at %zu frames; %s", most, remedy),
            .span = call->span,
        });
}

// In a copy of the registers, or in the first frame of a stack.
static void move_past_return(Gen *gen, Ref memory, size_t at, size_t register_offset)
{
    if (gen_is_before_return(gen))
        ir_store(gen, memory, at,
                 gen_as_after_return(gen, register_offset, ir_load(gen, memory, at)));
}

// Under a multi-kprobe link, Linux 6.17 leaves out the frame of the probed function itself.
static Ref restore_top_frame(Gen *gen, const Expr *call, Ref frames, Ref bytes)
{
    const Mechanism *mechanism = gen->site->mechanism;
    if (mechanism->attach_type != BPF_TRACE_KPROBE_MULTI || mechanism->is_return)
        return bytes;

    Ref length = ir_cell(gen, bytes);
    Ref address = gen_context_word(gen, gen->system->arch->instruction_pointer, 8);
    Block after = ir_if(gen, ir_isn(gen, LLVMIntSGT, bytes, 0));
    ir_goto_if(gen, ir_is(gen, LLVMIntEQ, ir_load(gen, frames, 0), address), after);

    Ref rest = word(gen, 0);
    if (call->type->count > 1)
        rest = HELPER(gen, get_stack, gen->frame->context, ir_at(gen, frames, 8),
                      word(gen, 8ULL * (call->type->count - 1)), word(gen, 0));
    ir_store(gen, frames, 0, address);
    ir_store(gen, length, 0, ir_opn(gen, LLVMAdd, rest, 8));
    ir_end(gen, after);
    return ir_load(gen, length, 0);
}

static void emit_stack(Gen *gen, Ref destination, const Expr *call)
{
    bool is_user = call->type->space == SPACE_USER;
    Ref is_expected = word(gen, true); // a kernel thread has no user stack
    if (is_user)
        is_expected = gen_user_header(gen, destination);
    else
        gen_kernel_header(gen, destination);

    Ref frames = ir_at(gen, destination, sizeof(StackHeader));
    Ref bytes =
        HELPER(gen, get_stack, gen->frame->context, frames, word(gen, 8ULL * call->type->count),
               word(gen, is_user ? BPF_F_USER_STACK : 0));
    if (!is_user)
        bytes = restore_top_frame(gen, call, frames, bytes);

    Block after = ir_if(gen, ir_isn(gen, LLVMIntSGE, bytes, 0));
    ir_store_sized(gen, destination, offsetof(StackHeader, bytes), bytes, 4);
    count_if_cut(gen, call, bytes);
    if (is_user)
        move_past_return(gen, frames, 0, gen->system->arch->instruction_pointer);

    after = ir_else(gen, after);
    gen_count_if(gen, ir_nonzero(gen, is_expected),
                 (Counter){"stack", gen->site->probe,
                           "a stack could not be read, and is shown as empty", call->span});
    ir_end(gen, after);
}

// A pending uretprobe has replaced its function's return address with the kernel's trampoline.
static void restore_return_addresses(Gen *gen, Ref mm, Ref copy, Ref top)
{
    if (kernel_offset(gen->system, "struct task_struct", "utask") < 0)
        return;
    Ref state =
        gen_kernel_member(gen, HELPER0(gen, get_current_task), "struct task_struct", "utask", 8);
    Block done = ir_if(gen, ir_nonzero(gen, state));
    Ref area = gen_kernel_member(gen, mm, "struct mm_struct", "uprobes_state.xol_area", 8);
    Ref trampoline = gen_kernel_member(gen, area, "struct xol_area", "vaddr", 8);
    Ref pending =
        ir_cell(gen, gen_kernel_member(gen, state, "struct uprobe_task", "return_instances", 8));
    Loop loop = ir_loop(gen, MOST_PENDING_RETURNS);
    Ref call = ir_load(gen, pending, 0);
    ir_goto_if(gen, ir_not(gen, call), loop.done);
    Ref offset = ir_op(gen, LLVMSub,
                       gen_kernel_member(gen, call, "struct return_instance", "stack", 8), top);
    Ref original = gen_kernel_member(gen, call, "struct return_instance", "orig_ret_vaddr", 8);
    Ref slot = ir_index(gen, copy, ir_bounded(gen, offset, (uint64_t)COPIED_PAGES * PAGE - 8));
    Ref found = ir_load(gen, slot, 0);
    ir_store(gen, slot, 0,
             ir_choose(gen, ir_is(gen, LLVMIntEQ, found, trampoline), original, found));
    ir_store(gen, pending, 0, gen_kernel_member(gen, call, "struct return_instance", "next", 8));
    ir_end_loop(gen, &loop);
    ir_end(gen, done);
}

// Copies the user registers and the top of the stack, a page at a time, as far as it is mapped.
static void emit_raw_stack(Gen *gen, Ref destination, const Expr *call UNUSED)
{
    const Arch *arch = gen->system->arch;
    Ref registers = ir_at(gen, destination, sizeof(StackHeader)),
        copied = ir_cell(gen, word(gen, 0));
    Ref mm = gen_user_header(gen, destination);
    Block done = ir_if(gen, ir_nonzero(gen, mm));
    HELPER(gen, probe_read_kernel, registers, word(gen, arch->registers_size),
           HELPER(gen, task_pt_regs, HELPER0(gen, get_current_task_btf)));
    move_past_return(gen, registers, arch->instruction_pointer, arch->instruction_pointer);
    move_past_return(gen, registers, arch->stack_pointer, arch->stack_pointer);
    Ref top = ir_load(gen, registers, arch->stack_pointer);
    Loop loop = ir_loop(gen, COPIED_PAGES);
    Ref offset = ir_bounded(gen, ir_load(gen, copied, 0), (uint64_t)(COPIED_PAGES - 1) * PAGE),
        address = ir_op(gen, LLVMAdd, top, offset);
    Ref size = ir_bounded(
        gen, ir_op(gen, LLVMSub, word(gen, PAGE), ir_opn(gen, LLVMAnd, address, PAGE - 1)), PAGE);
    ir_goto_if(
        gen,
        ir_nonzero(gen, HELPER(gen, probe_read_user,
                               ir_index(gen, ir_at(gen, registers, arch->registers_size), offset),
                               size, address)),
        loop.done);
    ir_store(gen, copied, 0, ir_op(gen, LLVMAdd, offset, size));
    ir_end_loop(gen, &loop);
    restore_return_addresses(gen, mm, ir_at(gen, registers, arch->registers_size), top);
    ir_store_sized(gen, destination, offsetof(StackHeader, bytes),
                   ir_opn(gen, LLVMAdd, ir_load(gen, copied, 0), arch->registers_size), 4);
    ir_end(gen, done);
}

static const Builtin rows[] = {
    {"kstack", "kstack[([mode, ][depth])]",
     "The kernel stack. The modes are `bpftrace`, `perf` and `raw`.", "?ww", NULL, BUILTIN_VALUE,
     NEED_CONTEXT, check_stack, .emit_into = emit_stack, .data = KERNEL_STACK},
    {"ustack", "ustack[([mode, ][depth])]",
     "The user stack, by frame pointers. It also has the mode `build_id`.", "?ww", NULL,
     BUILTIN_VALUE, NEED_TASK, check_stack, .emit_into = emit_stack, .data = USER_STACK},
    {"dw_ustack", "dw_ustack[([mode, ][depth])]",
     "The user stack, unwound with `.eh_frame` from a copy of its top 12 to 16 KiB.", "?ww", NULL,
     BUILTIN_VALUE, NEED_TASK, check_stack, .emit_into = emit_raw_stack, .data = UNWOUND_STACK},
};

FAMILY(stack, "Stacks", rows);
