// Strings and buffers.
#include <signal.h>
#include <sys/param.h>

#include "stdlib/stdlib.h"

static Expr *check_length(Checker *checker, Expr *call, size_t *size)
{
    const Expr *length = call->operands.count > 1 ? operand(call, 1) : NULL;
    if (length && length->kind == E_CONSTANT && length->type->is_signed &&
        (int64_t)length->number < 0)
        return fail(checker, length->span, "a length cannot be negative");
    if (length && length->kind == E_CONSTANT)
        *size = MIN(*size, length->number);
    const Type *type = operand(call, 0)->type;
    if (!type_is_scalar(type) && type->kind != TY_STRING && type->kind != TY_ARRAY)
        return fail(checker, operand(call, 0)->span,
                    "%s() reads from a pointer, an array or a string, not %s", call->builtin->name,
                    describe(checker, type));
    if (type->kind == TY_NAME)
        call->operands.at[0] =
            convert(checker, operand(call, 0), type_string(checker->arena, type->size));
    return call;
}

static Expr *check_str(Checker *checker, Expr *call)
{
    const Expr *source = operand(call, 0);
    size_t size = checker->config->max_strlen + 1;
    if (is_poison(call = check_length(checker, call, &size)))
        return call;
    // The text of a literal, or of a positional parameter that looks like a number.
    if (source->text && source->kind <= E_STRING &&
        (call->operands.count == 1 || operand(call, 1)->kind == E_CONSTANT))
        return expr_string(
            checker,
            arena_strndup(checker->arena, source->text, MIN(strlen(source->text), size - !!size)),
            call->span);
    if (!type_is_scalar(source->type) && source->type->size)
        size = MIN(size, source->type->size + (source->type->kind == TY_ARRAY));
    return with_type(call, type_string(checker->arena, MAX(size, 1)));
}

static Ref source_address(Gen *gen, const Expr *source, Space *space)
{
    Value value = gen_expr(gen, source);
    if (type_is_scalar(source->type)) {
        *space = source->type->space;
        return value_load(gen, value, source->span);
    }
    *space = value.place == IN_TRACED ? value.space : SPACE_KERNEL;
    return ir_word(gen, value.ref);
}

static void emit_str(Gen *gen, Ref destination, const Expr *call)
{
    Space space;
    Ref address = source_address(gen, operand(call, 0), &space);
    Ref limit = call->operands.count > 1 ? gen_word(gen, operand(call, 1)) : NULL;
    gen_read_string(gen, destination, call->type->size, limit, address, space, call->span);
}

static Expr *check_buf(Checker *checker, Expr *call)
{
    const Type *source = operand(call, 0)->type;
    size_t size = checker->config->max_strlen;
    if (call->operands.count == 1 && type_is_scalar(source))
        return fail(checker, call->span, "buf() needs a length, unless it reads an array");
    if (call->operands.count == 1 || source->kind == TY_STRING)
        size = MIN(size, source->size);
    call = check_length(checker, call, &size);
    return is_poison(call) ? call : with_type(call, type_buffer(checker->arena, size));
}

static void emit_buf(Gen *gen, Ref destination, const Expr *call)
{
    const Expr *source = operand(call, 0);
    size_t capacity = call->type->size - 8;
    Space space = SPACE_KERNEL;
    // A literal may hold NULs, which a string would not keep.
    Ref address =
        source->kind == E_STRING
            ? ir_word(gen, gen_constant_data(
                               gen, arena_printf(gen->arena, "literal_%p", (const void *)source),
                               source->text, source->type->size))
            : source_address(gen, source, &space);
    Ref length = call->operands.count > 1 ? gen_word(gen, operand(call, 1)) : word(gen, capacity);
    length = ir_bounded(
        gen, ir_choose(gen, ir_isn(gen, LLVMIntSLT, length, 0), word(gen, 0), length), capacity);
    gen_zero(gen, destination, call->type);
    ir_store(gen, destination, 0, length);
    gen_read(gen, ir_at(gen, destination, 8), length, address, space, call->span);
}

static Expr *check_text(Checker *checker, Expr *call)
{
    Expr *text = operand(call, 0);
    return text->type->kind == TY_NAME
               ? convert(checker, text, type_string(checker->arena, text->type->size))
               : text;
}

static Expr *check_strlen(Checker *checker, Expr *call)
{
    const Expr *text = operand(call, 0);
    return text->kind == E_STRING
               ? expr_constant(checker, &type_uint64, strlen(text->text), call->span)
               : call;
}

static Value emit_strlen(Gen *gen, const Expr *call)
{
    const Type *type = type_string(gen->arena, operand(call, 0)->type->size);
    Ref text = gen_text(gen, operand(call, 0)).ref;
    Ref with_nul =
        HELPER(gen, probe_read_kernel_str, gen_temporary(gen, type), word(gen, type->size), text);
    return in_register(ir_opn(gen, LLVMSub, with_nul, 1), call->type);
}

static Expr *check_strcap(Checker *checker, Expr *call)
{
    const Type *type = operand(call, 0)->type;
    if (type->kind != TY_POINTER && type->kind != TY_ARRAY && !type_is_text(type))
        return fail(checker, call->span, "%s is not a string", describe(checker, type));
    return expr_constant(checker, &type_int64,
                         type->kind == TY_POINTER ? checker->config->max_strlen : type->size,
                         call->span);
}

// Returns the difference of the first pair of bytes that differ.
static Ref compare_bytes(Gen *gen, Ref a, Ref b, Ref count, size_t most)
{
    Ref difference = ir_cell(gen, word(gen, 0));
    Loop loop = ir_loop(gen, most);
    ir_goto_if(gen, ir_is(gen, LLVMIntUGE, loop.index, count), loop.done);
    Ref ours = ir_load_sized(gen, ir_index(gen, a, loop.index), 0, 1);
    ir_store(gen, difference, 0,
             ir_op(gen, LLVMSub, ours, ir_load_sized(gen, ir_index(gen, b, loop.index), 0, 1)));
    ir_goto_if(gen, ir_nonzero(gen, ir_load(gen, difference, 0)), loop.done);
    ir_end_loop(gen, &loop);
    return ir_load(gen, difference, 0);
}

// A path is long and its prefix is short, so str() reads no more than is compared.
static Expr *check_strncmp(Checker *checker, Expr *call)
{
    const Expr *count = operand(call, 2);
    for (size_t i = 0; i < 2 && count->kind == E_CONSTANT; i++) {
        Expr *side = operand(call, i);
        if (side->builtin && side->builtin->emit_into == emit_str &&
            count->number < side->type->size)
            with_type(side, type_string(checker->arena, count->number + 1));
    }
    return with_type(call, &type_int64);
}

static Value emit_strncmp(Gen *gen, const Expr *call)
{
    Ref differ = gen_texts_differ(gen, operand(call, 0), operand(call, 1), operand(call, 2));
    return in_register(ir_word(gen, differ), call->type);
}

static Value emit_memcmp(Gen *gen, const Expr *call)
{
    size_t most = gen->program->config.max_strlen;
    if (operand(call, 2)->kind == E_CONSTANT)
        most = MIN(most, operand(call, 2)->number);
    Ref count = gen_word(gen, operand(call, 2)), copies[2];
    for (int i = 0; i < 2; i++) {
        const Expr *side = operand(call, i);
        Space space = SPACE_KERNEL;
        bool points = side->type->kind == TY_POINTER;
        Ref address =
            points || !type_is_scalar(side->type)
                ? source_address(gen, side, &space)
                : ir_word(gen, value_slot(gen, in_register(gen_word(gen, side), side->type),
                                          side->span));
        most = points ? most : MIN(most, side->type->size);
        copies[i] = gen_temporary(gen, type_array(gen->arena, &type_uint8, most));
        gen_read(gen, copies[i], ir_bounded(gen, count, most), address, space, call->span);
    }
    return in_register(compare_bytes(gen, copies[0], copies[1], count, most), call->type);
}

// Each of these returns the name of a number, and for -1 what stands for all that have none.
static const char *error_text(const System *system UNUSED, int number)
{
    return strerrordesc_np(number) ? strerrordesc_np(number) : "Unknown error";
}

static const char *signal_text(const System *system UNUSED, int number)
{
    return number < 0 ? "N/A" : strsignal(number);
}

static const char *syscall_text(const System *system, int number)
{
    const Arch *arch = system->arch;
    return (size_t)number < arch->syscall_count && arch->syscalls[number] ? arch->syscalls[number]
                                                                          : "Unknown syscall";
}

static const struct {
    const char *(*text)(const System *, int);
    int count;
} tables[] = {{error_text, 134}, {signal_text, NSIG}, {syscall_text, 512}};

static Value emit_from_table(Gen *gen, const Expr *call)
{
    int count = tables[call->builtin->data].count;
    uint32_t *names = arena_alloc(gen->arena, (count + 1) * sizeof *names);
    for (int i = 0; i <= count; i++)
        names[i] = names_intern(gen->program->names,
                                tables[call->builtin->data].text(gen->system, i < count ? i : -1));
    Ref table = gen_constant_data(gen, call->builtin->name, names, (count + 1) * sizeof *names);
    Ref index = ir_bounded(gen, gen_word(gen, operand(call, 0)), count);
    return in_register(
        ir_load_sized(gen, ir_index(gen, table, ir_opn(gen, LLVMShl, index, 2)), 0, 4), call->type);
}

static const Type short_name = {.kind = TY_NAME, .size = NARROW_SIZE};

static const Builtin rows[] = {
    {"str", "str(pointer[, size])",
     "Reads a string: at most `max_strlen` bytes, or `size` with its NUL.", "r?i",
     .check = check_str, .emit_into = emit_str},
    {"buf", "buf(pointer[, length])", "Reads bytes, at most `max_strlen`, for printing with `%r`.",
     "r?i", .check = check_buf, .emit_into = emit_buf},
    {"__text", "", "", "s", .flags = BUILTIN_HIDDEN, .check = check_text},
    {"strlen", "strlen(string)", "The number of bytes before the NUL.", "s", &type_uint64,
     .check = check_strlen, .emit = emit_strlen},
    {"strcap", "strcap(string)", "The number of bytes that the string has room for.", "r",
     .check = check_strcap},
    {"strncmp", "strncmp(a, b, n)", "0 if the strings agree in their first `n` bytes, else 1.",
     "ssi", .check = check_strncmp, .emit = emit_strncmp},
    {"memcmp", "memcmp(a, b, n)",
     "Compares `n` bytes of two values, or at two pointers, as C does.", "rri", &type_int32,
     .emit = emit_memcmp},
    {"strerror", "strerror(errno)", "The message for an error number.", "i", &short_name,
     .emit = emit_from_table, .data = 0},
    {"signal_name", "signal_name(number)", "The description of a signal.", "i", &short_name,
     .emit = emit_from_table, .data = 1},
    {"syscall_name", "syscall_name(number)", "The name of a syscall.", "i", &short_name,
     .emit = emit_from_table, .data = 2},
};

FAMILY(string, "Strings", rows);
