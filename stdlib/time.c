// Clocks.
#include <time.h>

#include "stdlib/stdlib.h"

// A time's type remembers its clock, so that strftime can place it.
static Expr *check_nsecs(Checker *checker, Expr *call)
{
    const char *clock = call->operands.count ? operand(call, 0)->text : "boot";
    if (!clock || !is_word_in(clock, "boot monotonic tai sw_tai"))
        return fail(checker, call->span, "the clock is boot, monotonic, tai or sw_tai");
    if (same(clock, "boot"))
        return call;
    Type *type = type_copy(checker->arena, &type_uint64);
    type->parameters[0] = same(clock, "monotonic") ? CLOCK_MONOTONIC : CLOCK_TAI;
    return with_type(call, type);
}

static Value emit_nsecs(Gen *gen, const Expr *call)
{
    if (call->type->parameters[0] == CLOCK_TAI)
        return in_register(HELPER0(gen, ktime_get_tai_ns), call->type);
    return in_register(call->type->parameters[0] ? HELPER0(gen, ktime_get_ns)
                                                 : HELPER0(gen, ktime_get_boot_ns),
                       call->type);
}

static Value emit_elapsed(Gen *gen, const Expr *call)
{
    return in_register(ir_op(gen, LLVMSub, HELPER0(gen, ktime_get_boot_ns),
                             ir_load(gen, gen_state(gen, offsetof(State, start_time)), 0)),
                       call->type);
}

static void emit_strftime(Gen *gen, Ref destination, const Expr *call)
{
    int64_t clock = operand(call, 1)->type->parameters[0];
    ir_store(gen, destination, 0, gen_word(gen, operand(call, 1)));
    ir_store(gen, destination, 8, gen_name(gen, operand(call, 0)->text));
    ir_store(gen, destination, 16, word(gen, clock ? clock : CLOCK_BOOTTIME));
}

static Value emit_time(Gen *gen, const Expr *call)
{
    Action *action = gen_action(gen, "time", call->span);
    action->text = call->operands.count ? operand(call, 0)->text : "%H:%M:%S\n";
    gen_send(gen, action, NULL, 0);
    return NO_VALUE;
}

static const Type timestamp = {.kind = TY_OPAQUE, .size = 24, .name = "timestamp"};

static const Builtin rows[] = {
    {"nsecs", "nsecs or nsecs(clock)",
     "Nanoseconds on the `boot`, `monotonic`, `tai` or `sw_tai` clock.", "?w", &type_uint64,
     BUILTIN_VALUE, 0, check_nsecs, emit_nsecs},
    {"elapsed", "elapsed", "Nanoseconds since the script started.", "", &type_uint64, BUILTIN_VALUE,
     .emit = emit_elapsed},
    {"jiffies", "jiffies", "The kernel's count of timer ticks.", "", &type_uint64, BUILTIN_VALUE,
     .emit = emit_helper, .data = BPF_FUNC_jiffies64},
    {"strftime", "strftime(format, nsecs)",
     "A time of day, for printing. `%f` gives the microseconds.", "Si", &timestamp,
     .emit_into = emit_strftime},
    {"time", "time([format])", "Prints the time of day at which the record is read.", "?S",
     .emit = emit_time},
};

FAMILY(time, "Time", rows);
