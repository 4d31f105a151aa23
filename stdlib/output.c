// Printing, and ending the run. The user-space halves are in runtime/handlers.c.
#include "stdlib/stdlib.h"

static Expr *check_format(Checker *checker, Expr *call)
{
    Format *format = arena_alloc(checker->arena, sizeof *format);
    const char *problem = format_parse(checker->arena, operand(call, 0)->text, format);
    if (problem)
        return fail(checker, operand(call, 0)->span, "%s", problem);
    size_t wanted = format_argument_count(format), given = call->operands.count - 1;
    if (wanted != given)
        return fail(checker, call->span, "the format takes %zu argument%s, but has %zu", wanted,
                    wanted == 1 ? "" : "s", given);
    for (size_t i = 0; i < given; i++) {
        Expr **value = &call->operands.at[i + 1];
        const Type *type = (*value)->type;
        bool is_bytes =
            (type->kind == TY_POINTER || type->kind == TY_ARRAY) && type->target->is_char;
        if (format->at[i].conversion == 's' && is_bytes)
            *value = read_string(checker, *value,
                                 (type->count ? type->count : checker->config->max_strlen) + 1);
        if (!format_accepts(&format->at[i], type))
            return fail(checker, (*value)->span, "%%%c cannot print %s", format->at[i].conversion,
                        describe(checker, type));
    }
    call->data = format;
    return call;
}

// The kernel formats these itself, from a string and an array of words.
static Ref kernel_format(Gen *gen, const Expr *call, Ref *arguments)
{
    *arguments = gen_temporary(gen, type_array(gen->arena, &type_uint64, call->operands.count));
    for (size_t i = 1; i < call->operands.count; i++) {
        const Expr *value = operand(call, i);
        Ref number = type_is_text(value->type)
                         ? gen_convert(gen, gen_expr(gen, value),
                                       type_string(gen->arena, value->type->size), value->span)
                               .ref
                         : gen_word(gen, value);
        ir_store(gen, *arguments, 8 * (i - 1), number);
    }
    const char *text = operand(call, 0)->text;
    return gen_constant_data(gen, arena_printf(gen->arena, "format %s", text), text,
                             strlen(text) + 1);
}

static Expr *check_kernel_format(Checker *checker, Expr *call)
{
    call = check_format(checker, call);
    EACH (value, call->operands)
        if (!type_is_scalar((*value)->type) && !type_is_text((*value)->type))
            return fail(checker, (*value)->span,
                        "the kernel formats this, and it knows only integers and strings");
    return call->operands.count > 13
               ? fail(checker, call->span, "the kernel formats at most 12 values")
               : call;
}

static Value emit_debugf(Gen *gen, const Expr *call)
{
    Ref arguments, format = kernel_format(gen, call, &arguments);
    HELPER(gen, trace_vprintk, format, word(gen, strlen(operand(call, 0)->text) + 1), arguments,
           word(gen, 8 * (call->operands.count - 1)));
    return NO_VALUE;
}

static bool is_pinned(const Site *site)
{
    return site->mechanism->trigger == TRIGGER_ITERATOR && site->path;
}

static Expr *check_printf(Checker *checker, Expr *call)
{
    return is_pinned(checker->site) ? check_kernel_format(checker, call)
                                    : check_format(checker, call);
}

static Value emit_formatted(Gen *gen, const Expr *call)
{
    Action *action = gen_action(gen, call->builtin->name, call->span);
    action->format = *(const Format *)call->data;
    gen_send(gen, action, call->operands.at + 1, call->operands.count - 1);
    return NO_VALUE;
}

// A pinned iterator outlives sonde, so it writes to the file that is being read.
static Value emit_printf(Gen *gen, const Expr *call)
{
    if (!is_pinned(gen->site))
        return emit_formatted(gen, call);
    Ref arguments, format = kernel_format(gen, call, &arguments);
    Ref file = ir_load_shared(gen, ir_pointer(gen, gen_context_word(gen, 0, 8)), 0, 8);
    HELPER(gen, seq_printf, file, format, word(gen, strlen(operand(call, 0)->text) + 1), arguments,
           word(gen, 8 * (call->operands.count - 1)));
    return NO_VALUE;
}

static Expr *check_print(Checker *checker, Expr *call)
{
    Expr **value = call->operands.at;
    if ((*value)->kind == E_MAP)
        return check_print_map(checker, call);
    if (call->operands.count > 1)
        return fail(checker, call->span,
                    "only a whole map can be printed with a limit or a divisor");
    if ((*value)->kind == E_ELEMENT && (*value)->type->kind == TY_VOID)
        *value = read_element(checker, *value);
    return is_poison(*value) ? *value : call;
}

static Value emit_print(Gen *gen, const Expr *call)
{
    if (operand(call, 0)->kind == E_MAP)
        emit_print_map(gen, call);
    else
        gen_send(gen, gen_action(gen, "print", call->span), call->operands.at, 1);
    return NO_VALUE;
}

enum { MOST_JOINED = 16 };

static Value emit_join(Gen *gen, const Expr *call)
{
    size_t longest = gen->program->config.max_strlen + 1;
    const Type *type = type_buffer(gen->arena, MOST_JOINED * longest);
    Action *action = gen_action(gen, "join", call->span);
    action->text = call->operands.count > 1 ? operand(call, 1)->text : " ";
    record_declare(gen, action, &type_bool, NULL, NULL);
    record_declare(gen, action, type, NULL, NULL);
    Ref array = gen_word(gen, operand(call, 0)), used = ir_cell(gen, word(gen, 0)),
        next = ir_cell(gen, NULL);
    Record record = record_begin(gen, action);
    Ref buffer = ir_at(gen, record.memory, action->fixed_size);
    Loop loop = ir_loop(gen, MOST_JOINED + 1);
    ir_store(gen, next, 0,
             gen_peek(gen, ir_op(gen, LLVMAdd, array, ir_opn(gen, LLVMShl, loop.index, 3)), 8,
                      SPACE_ANY, call->span));
    ir_goto_if(gen,
               ir_op(gen, LLVMOr, ir_not(gen, ir_load(gen, next, 0)),
                     ir_isn(gen, LLVMIntEQ, loop.index, MOST_JOINED)),
               loop.done);
    // Through memory, so that the verifier forgets the exact sum and merges its paths.
    ir_store(gen, buffer, 0, ir_load(gen, used, 0));
    Ref offset = ir_bounded(gen, ir_load_shared(gen, buffer, 0, 8), (MOST_JOINED - 1) * longest);
    Ref length = gen_read_string(gen, ir_index(gen, ir_at(gen, buffer, 8), offset), longest, NULL,
                                 ir_load(gen, next, 0), SPACE_ANY, call->span);
    ir_store(gen, used, 0,
             ir_op(gen, LLVMAdd, offset,
                   ir_choose(gen, ir_isn(gen, LLVMIntSGT, length, 0), length, word(gen, 1))));
    ir_end_loop(gen, &loop);
    record_put_word(gen, &record, 0, ir_nonzero(gen, ir_load(gen, next, 0)));
    ir_store(gen, buffer, 0, ir_load(gen, used, 0));
    record.size =
        ir_opn(gen, LLVMAdd, ir_bounded(gen, ir_load_shared(gen, buffer, 0, 8), type->size - 8),
               action->fixed_size + 8);
    record_send(gen, &record);
    return NO_VALUE;
}

static Value emit_exit(Gen *gen, const Expr *call)
{
    gen_request_exit(gen, call->operands.count ? gen_word(gen, operand(call, 0)) : word(gen, 0));
    gen_return(gen);
    return NO_VALUE;
}

static const Builtin rows[] = {
    {"printf", "printf(format, ...)",
     "Prints values as C's printf does. `%s` takes any value, `%r`, `%rx` and `%rh` a buffer, and "
     "`%gr` GFP flags.",
     "S?v*", .check = check_printf, .emit = emit_printf},
    {"print", "print(value) or print(@map[, top[, divisor]])",
     "Prints a value, or a map: its `top` largest entries, each divided by `divisor`.", "M?ii",
     .check = check_print, .emit = emit_print},
    {"errorf", "errorf(format, ...)", "Prints an error that shows its place in the script.", "S?v*",
     .check = check_format, .emit = emit_formatted},
    {"warnf", "warnf(format, ...)", "Prints a warning that shows its place in the script.", "S?v*",
     .check = check_format, .emit = emit_formatted},
    {"debugf", "debugf(format, ...)", "Writes to the kernel's trace buffer.", "S?v*",
     .check = check_kernel_format, .emit = emit_debugf},
    {"cat", "cat(format, ...)", "Prints the file with this name, up to `max_cat_bytes`.", "S?v*",
     .check = check_format, .emit = emit_formatted},
    {"system", "system(format, ...)",
     "Runs a shell command and prints its output. Traced strings are quoted.", "S?v*",
     .flags = BUILTIN_UNSAFE, .check = check_format, .emit = emit_formatted},
    {"join", "join(strings[, separator])",
     "Prints the first 16 strings of an array such as `argv`, on one line.", "p?S",
     .emit = emit_join},
    {"exit", "exit([status])",
     "Stops all probes at once, runs the `end` clauses, prints the maps and exits.", "?i",
     .flags = BUILTIN_DIVERGES, .emit = emit_exit},
};

FAMILY(output, "Output", rows);
