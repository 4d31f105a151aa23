// The probe that fired, and its arguments.
#include <sys/param.h>

#include "stdlib/stdlib.h"

static Expr *site_lacks(Checker *checker, const Expr *call)
{
    Expr *failure = fail(checker, call->span, "%s has no %s", checker->site->probe, call->text);
    if (checker->site->provider->describe)
        diag_hint(checker->diagnostics, "`sonde -lv '%s'` shows its arguments",
                  checker->site->probe);
    return failure;
}

static Expr *check_numbered(Checker *checker, Expr *call)
{
    size_t index = call->number + (call->builtin->data ? FIRST_STACK_ARGUMENT : 0);
    const Parameter *parameter = ask_site(checker, ASK_NUMBERED, NULL, index);
    return parameter ? expr_parameter(checker, parameter, call->span) : site_lacks(checker, call);
}

static Expr *check_retval(Checker *checker, Expr *call)
{
    const Parameter *result = ask_site(checker, ASK_RESULT, NULL, 0);
    if (!checker->site->mechanism->is_return)
        return site_lacks(checker, call);
    if (!result || result->absence) {
        checker->lacks_result = !checker->dead;
        Expr *failure = result
                            ? expr_parameter(checker, result, call->span)
                            : fail(checker, call->span, "%s returns nothing, so it has no retval",
                                   checker->site->function);
        if (checker->site->mechanism->has_registers)
            diag_hint(checker->diagnostics, "reg(\"ax\") reads the register all the same");
        return failure;
    }

    Expr *value = expr_parameter(checker, result, call->span);
    if (checker->site->provider->has_integer_result && type_is_scalar(value->type)) {
        Type *wide =
            type_copy(checker->arena, value->type->kind == TY_BOOL ? &type_uint64 : value->type);
        wide->size = 8;
        wide->acts_as_integer = wide->kind == TY_POINTER;
        wide->enumerators.count = 0;
        wide->enumerators.at = NULL;
        value = convert(checker, value, wide);
    }
    value->builtin = call->builtin; // so that a fetch of it may keep the name
    return value;
}

static Expr *check_duration(Checker *checker, Expr *call)
{
    return checker->site->mechanism->is_return
               ? call
               : fail(checker, call->span, "only a return probe has a duration");
}

static Value emit_duration(Gen *gen, const Expr *call)
{
    return in_slot(home_address(gen, gen->duration), call->type);
}

// The length is that of the longest name of the whole clause, whatever layout is in hand.
static Expr *check_name_of_site(Checker *checker, Expr *call)
{
    size_t longest = 0;
    EACH (site, checker->clause_sites)
        longest = MAX(longest, strlen(call->builtin->data ? (*site)->function : (*site)->probe));
    return with_type(call, NEW(checker->arena, Type, .kind = TY_NAME, .size = longest + 1));
}

static Expr *check_func(Checker *checker, Expr *call)
{
    if (checker->site->provider->has_function)
        return check_name_of_site(checker, call);
    if (!checker->site->mechanism->has_registers)
        return fail(checker, call->span, "%s is in no function; `probe` gives its name",
                    checker->site->probe);
    // A sample can be in either space, and usym() names a kernel address too.
    bool may_be_user =
        checker->site->binary || checker->site->mechanism->program_type == BPF_PROG_TYPE_PERF_EVENT;
    const Builtin *symbolizer =
        find_builtin(checker->workspace, may_be_user ? "usym" : "ksym", &(uint64_t){0});
    PUSH(checker->arena, call->operands, check_register(checker, "ip", call->span));
    call->builtin = symbolizer;
    return symbolizer->check(checker, call);
}

static Value emit_name_of_site(Gen *gen, const Expr *call)
{
    return in_register(gen_site_name(gen, call->builtin->data), call->type);
}

static Expr *check_probetype(Checker *checker, Expr *call)
{
    return expr_string(checker,
                       is_begin_or_end(checker->site->mechanism->trigger)
                           ? "special"
                           : checker->site->provider->name,
                       call->span);
}

static Expr *check_reg(Checker *checker, Expr *call)
{
    return check_register(checker, operand(call, 0)->text, call->span);
}

static Expr *check_ctx(Checker *checker, Expr *call)
{
    if (checker->site->provider->context_is_arguments)
        return check_all_arguments(checker, call->span);
    const Type *target =
        checker->site->mechanism->has_registers ? find_type(checker, "struct pt_regs") : NULL;
    return with_type(call,
                     type_pointer(checker->arena, target ? target : &type_void, SPACE_KERNEL));
}

// The context of a perf event only looks like registers: it really starts with a pointer to them.
static Value emit_ctx(Gen *gen, const Expr *call)
{
    Ref address = ir_as_number(gen, gen->frame->context);
    if (gen->site->mechanism->program_type == BPF_PROG_TYPE_PERF_EVENT)
        address = gen_peek(gen, address, 8, SPACE_KERNEL, call->span);
    return in_register(address, call->type);
}

static Value emit_usermode(Gen *gen, const Expr *call)
{
    const Mechanism *mechanism = gen->site->mechanism;
    if (!mechanism->has_registers)
        return in_register(word(gen, mechanism->trigger > TRIGGER_TIMER), call->type);
    // ftrace does not save the segment registers, but its functions are all in the kernel.
    if (gen->site->provider->has_function && !gen->site->path)
        return in_register(word(gen, 0), call->type);
    Ref privilege = ir_opn(gen, LLVMAnd, gen_context_word(gen, gen->system->arch->privilege, 8), 3);
    return in_register(ir_word(gen, ir_nonzero(gen, privilege)), call->type);
}

static const Builtin rows[] = {
    {"arg", "arg0, arg1, ...", "An argument by its position, as a 64-bit integer.", "",
     .flags = BUILTIN_VALUE | BUILTIN_NUMBERED, .check = check_numbered},
    {"sarg", "sarg0, sarg1, ...", "An argument that is passed on the stack.", "",
     .flags = BUILTIN_VALUE | BUILTIN_NUMBERED, .check = check_numbered, .data = 1},
    {"retval", "retval", "What the function returns, signed and typed as it is declared.", "",
     .flags = BUILTIN_VALUE, .check = check_retval},
    {"duration", "duration", "In a return probe, the nanoseconds since the function was entered.",
     "", &type_uint64, BUILTIN_VALUE, NEED_ENTRY, check_duration, emit_duration},
    {"probe", "probe", "The full name of the probe that fired.", "", NULL, BUILTIN_VALUE, 0,
     check_name_of_site, emit_name_of_site},
    {"func", "func", "The name of the probed function.", "", NULL, BUILTIN_VALUE, 0, check_func,
     emit_name_of_site, .data = 1},
    {"probetype", "probetype", "The name of the provider; \"special\" in `begin` and `end`.", "",
     .flags = BUILTIN_VALUE, .check = check_probetype},
    {"reg", "reg(name)", "The value of a register.", "S", .check = check_reg},
    {"ctx", "ctx", "The address of the probe's context. In an iterator, its objects.", "", NULL,
     BUILTIN_VALUE, NEED_CONTEXT, check_ctx, emit_ctx},
    {"usermode", "usermode", "1 if the CPU was running user code, else 0.", "", &type_uint8,
     BUILTIN_VALUE, NEED_TASK, .emit = emit_usermode},
};

FAMILY(probe, "The probe", rows);
