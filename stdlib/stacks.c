// Stack traces. A stack is a value that holds its frames, so there is no table of stacks to
// overflow or collide in.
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

// The end of the program's code identifies it across exec, and when a process id is used again.
Ref emit_user_header(Gen *gen, Ref header)
{
    Ref mm = gen_kernel_member(gen, HELPER0(gen, get_current_task), "struct task_struct", "mm", 8),
        image = ir_cell(gen, word(gen, 0));
    Block after = ir_if(gen, ir_nonzero(gen, mm));
    ir_store(gen, image, 0, gen_kernel_member(gen, mm, "struct mm_struct", "end_code", 8));
    ir_end(gen, after);
    ir_store(gen, header, 0,
             ir_opn(gen, LLVMShl,
                    ir_choose(gen, ir_nonzero(gen, mm), gen_task_id(gen, NULL, true), word(gen, 0)),
                    32));
    ir_store(gen, header, offsetof(StackHeader, image), ir_load(gen, image, 0));
    gen->program->needs_address_spaces = true;
    return mm;
}

static void emit_stack(Gen *gen, Ref destination, const Expr *call)
{
    bool is_user = call->type->space == SPACE_USER;
    Ref expected = is_user ? emit_user_header(gen, destination) : word(gen, 1);
    if (!is_user)
        gen_zero_bytes(gen, destination, sizeof(StackHeader));
    Ref bytes =
        HELPER(gen, get_stack, gen->frame->context, ir_at(gen, destination, sizeof(StackHeader)),
               word(gen, 8ULL * call->type->count), word(gen, is_user ? BPF_F_USER_STACK : 0));
    Block after = ir_if(gen, ir_isn(gen, LLVMIntSGE, bytes, 0));
    ir_store_sized(gen, destination, offsetof(StackHeader, bytes), bytes, 4);
    after = ir_else(gen, after);
    gen_count_if(gen, ir_nonzero(gen, expected),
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
    Ref mm = emit_user_header(gen, destination);
    Block done = ir_if(gen, ir_nonzero(gen, mm));
    HELPER(gen, probe_read_kernel, registers, word(gen, arch->registers_size),
           HELPER(gen, task_pt_regs, HELPER0(gen, get_current_task_btf)));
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
