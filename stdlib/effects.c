// Builtins that change the traced system, or ask the kernel to work something out.
#include <signal.h>
#include <sys/param.h>

#include "stdlib/stdlib.h"

static int signal_number(const char *name)
{
    for (int number = 1; number < NSIG; number++)
        if (same(sigabbrev_np(number), starts_with(name, "SIG") ? name + 3 : name))
            return number;
    return 0;
}

static Expr *check_signal(Checker *checker, Expr *call)
{
    Expr **signal = call->operands.at;
    if ((*signal)->kind == E_STRING)
        *signal = expr_literal(checker, signal_number((*signal)->text), false, (*signal)->span);
    if ((*signal)->type->kind != TY_INT ||
        ((*signal)->kind == E_CONSTANT && (*signal)->number - 1 >= NSIG - 1))
        return fail(checker, (*signal)->span, "this is not the name or number of a signal");
    return checker->site->mechanism->trigger > TRIGGER_TIMER
               ? fail(checker, call->span, "this would signal sonde itself")
               : call;
}

static Value emit_with_word(Gen *gen, const Expr *call)
{
    Ref error =
        CALL(gen, ir_pointer(gen, word(gen, call->builtin->data)), gen_word(gen, operand(call, 0)));
    gen_count_if(
        gen, ir_nonzero(gen, error),
        (Counter){"signal", gen->site->probe, "the kernel could not send the signal", call->span});
    return NO_VALUE;
}

static Expr *check_override(Checker *checker, Expr *call)
{
    return same(checker->site->provider->name, "kprobe")
               ? call
               : fail(checker, call->span, "override() works only in a kprobe");
}

static Value emit_override(Gen *gen, const Expr *call)
{
    HELPER(gen, override_return, gen->frame->context, gen_word(gen, operand(call, 0)));
    return NO_VALUE;
}

static Value emit_write_user(Gen *gen, const Expr *call)
{
    const Expr *source = operand(call, 1), *length = operand(call, 2);
    bool points = source->type->kind == TY_POINTER;
    size_t most = MAX(length->kind == E_CONSTANT ? MIN(length->number, LONGEST_STRING)
                                                 : gen->program->config.max_strlen,
                      1);
    most = points ? most : MIN(most, MAX(source->type->size, 1));
    Ref target = gen_word(gen, operand(call, 0)), size = gen_word(gen, length), bytes;
    if (points)
        gen_read(gen, bytes = gen_temporary(gen, type_array(gen->arena, &type_uint8, most)),
                 ir_bounded(gen, size, most), gen_word(gen, source), source->type->space,
                 call->span);
    else
        bytes = type_is_scalar(source->type)
                    ? value_slot(gen, in_register(gen_word(gen, source), source->type), call->span)
                    : gen_slot(gen, source);
    Ref one_less = ir_bounded(gen, ir_opn(gen, LLVMSub, size, 1), most - 1),
        written = ir_cell(gen, word(gen, 0));
    Block after = ir_if(gen, ir_nonzero(gen, size));
    ir_store(gen, written, 0,
             ir_not(gen, HELPER(gen, probe_write_user, target, bytes,
                                ir_opn(gen, LLVMAdd, one_less, 1))));
    ir_end(gen, after);
    return in_register(ir_load(gen, written, 0), call->type);
}

static Value emit_unwatch(Gen *gen, const Expr *call)
{
    gen_send(gen, gen_action(gen, "unwatch", call->span), call->operands.at, 1);
    return NO_VALUE;
}

Ref require_typed_pointer(Gen *gen, const Expr *call)
{
    Ref pointer =
        gen->site->mechanism->has_typed_context ? gen_typed_pointer(gen, operand(call, 0)) : NULL;
    if (!pointer)
        diag_error(gen->diagnostics, call->span,
                   "%s() works in fentry, fexit, rawtracepoint and iter, on something reached from "
                   "their arguments or curtask",
                   call->builtin->name);
    return pointer ? pointer : LLVMConstNull(gen->pointer);
}

static Expr *check_path(Checker *checker, Expr *call)
{
    const Type *type = operand(call, 0)->type;
    uint64_t size =
        call->operands.count > 1 ? operand(call, 1)->number : checker->config->max_strlen;
    if (!same((type->kind == TY_POINTER ? type->target : type)->name, "struct path") ||
        size - 1 >= LONGEST_STRING)
        return fail(checker, call->span, "path() takes a struct path, and a size from 1 to %d",
                    LONGEST_STRING);
    return with_type(call, type_string(checker->arena, size));
}

// The kernel builds a path from its end and gives up if it is too long, so it gets all the room
// that it could need, and the end that fits is kept.
static void emit_path(Gen *gen, Ref destination, const Expr *call)
{
    enum { ROOM = 4096 };
    Ref whole = gen_temporary(gen, type_string(gen->arena, ROOM));
    ir_store(gen, whole, 0, word(gen, 0));
    Ref excess = ir_opn(
        gen, LLVMSub, HELPER(gen, d_path, require_typed_pointer(gen, call), whole, word(gen, ROOM)),
        call->type->size);
    excess = ir_bounded(
        gen, ir_choose(gen, ir_isn(gen, LLVMIntSGT, excess, 0), excess, word(gen, 0)), ROOM - 1);
    gen_read_string(gen, destination, call->type->size, NULL,
                    ir_word(gen, ir_index(gen, whole, excess)), SPACE_KERNEL, NOWHERE);
}

static const Builtin rows[] = {
    {"signal", "signal(signal)", "Sends a signal, by name or number, to the current process.", "v",
     NULL, BUILTIN_UNSAFE, NEED_TASK, check_signal, emit_with_word, .data = BPF_FUNC_send_signal},
    {"signal_thread", "signal_thread(signal)", "Sends a signal to the current thread.", "v", NULL,
     BUILTIN_UNSAFE, NEED_TASK, check_signal, emit_with_word, .data = BPF_FUNC_send_signal_thread},
    {"override", "override(result)",
     "Makes a kernel function that allows error injection return at once.", "i", NULL,
     BUILTIN_UNSAFE, NEED_REGISTERS, check_override, emit_override},
    {"write_user", "write_user(address, source, length)",
     "Writes to the current process's memory, and says whether that worked.", "pvi", &type_bool,
     BUILTIN_UNSAFE, NEED_TASK, .emit = emit_write_user},
    {"unwatch", "unwatch(address)", "Removes the watchpoint on an address.", "p",
     .emit = emit_unwatch},
    {"path", "path(path[, size])",
     "The full name of a `struct path`, in the functions where the kernel allows that.", "v?I",
     .check = check_path, .emit_into = emit_path},
};

FAMILY(effect, "Acting on the system", rows);
