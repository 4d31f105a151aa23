// Reading perf counters from a probe.
#include <errno.h>

#include "stdlib/stdlib.h"
#include "system/features.h"

static Expr *check_counter(Checker *checker, Expr *call)
{
    const Invocation *invocation = checker->workspace->invocation;
    PerfEvent *event = arena_alloc(checker->arena, sizeof *event);
    const char *problem =
        perf_event_parse(checker->system, checker->arena, operand(call, 0)->text, event);
    if (!problem && call->builtin->data && !invocation->pid && !invocation->has_child)
        problem = "task_counter() needs a process, from -c or -p";
    // A count that cannot be scaled must never share the PMU.
    event->attr.pinned = !feature_present(checker->system, FEATURE_COUNTER_TIMES);
    call->data = event;
    return problem ? fail(checker, call->span, "%s", problem) : call;
}

// The estimate for an event that had to share the PMU: count * enabled / running, without overflow.
static Ref scale(Gen *gen, Ref reading)
{
    Ref count = ir_load(gen, reading, 0), enabled = ir_load(gen, reading, 8),
        running = ir_load(gen, reading, 16);
    Ref result = ir_cell(gen, count);
    Block after = ir_if(gen, ir_op(gen, LLVMAnd, ir_is(gen, LLVMIntULT, running, enabled),
                                   ir_nonzero(gen, running)));
    Ref ratio = ir_op(gen, LLVMUDiv, ir_opn(gen, LLVMShl, enabled, 14), running);
    Ref low = ir_opn(gen, LLVMLShr, ir_op(gen, LLVMMul, ir_wrap(gen, count, 14, false), ratio), 14);
    ir_store(
        gen, result, 0,
        ir_op(gen, LLVMAdd, ir_op(gen, LLVMMul, ir_opn(gen, LLVMLShr, count, 14), ratio), low));
    ir_end(gen, after);
    return ir_load(gen, result, 0);
}

static void count_failure(Gen *gen, const Expr *call, Ref error)
{
    static const struct {
        int error;
        const char *cause;
    } causes[] = {
        {ENOENT, "a counter read gave 0, because this CPU does not own the event"},
        {EINVAL, "a counter read gave 0, because the event belongs to another task or CPU"},
        {EBUSY, "a counter read gave 0, because the event was not on the PMU"},
    };
    Block done = ir_block(gen);
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        Block other = ir_if(gen, ir_isn(gen, LLVMIntEQ, error, -causes[i].error));
        gen_count(gen,
                  (Counter){"counter_read", operand(call, 0)->text, causes[i].cause, call->span});
        ir_goto(gen, done);
        ir_end(gen, other);
    }
    gen_count(gen,
              (Counter){"counter_read", operand(call, 0)->text,
                        "a counter read gave 0, because the kernel cannot read this event from BPF",
                        call->span});
    ir_end(gen, done);
}

// These two return 0 or a negative errno, and fill a struct bpf_perf_event_value.
static Ref read_with_times(Gen *gen, Ref events, Ref index, Ref reading)
{
    return HELPER(gen, perf_event_read_value, events, index, reading,
                  word(gen, sizeof(struct bpf_perf_event_value)));
}

static Ref read_count_alone(Gen *gen, Ref events, Ref index, Ref reading)
{
    Ref count = HELPER(gen, perf_event_read, events, index);
    Ref error = ir_op(gen, LLVMAnd, count, ir_opn(gen, LLVMAShr, count, 63));
    ir_store(gen, reading, 0, ir_op(gen, LLVMSub, count, error));
    ir_store(gen, reading, 8, word(gen, 0));
    ir_store(gen, reading, 16, word(gen, 0));
    return error;
}

static Value emit_counter(Gen *gen, const Expr *call)
{
    bool of_task = call->builtin->data;
    const char *name =
        arena_printf(gen->arena, "%s %s", call->builtin->name, operand(call, 0)->text);
    int events =
        gen_shared_storage(gen, (Storage){name, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 4, 4,
                                          of_task ? 1 : system_cpus(gen->system),
                                          .event = call->data, .event_follows_task = of_task});
    Ref reading = gen_bytes(gen, sizeof(struct bpf_perf_event_value));
    Ref map = storage_map(gen, events), index = word(gen, of_task ? 0 : BPF_F_CURRENT_CPU);
    Ref error = feature_present(gen->system, FEATURE_COUNTER_TIMES)
                    ? read_with_times(gen, map, index, reading)
                    : read_count_alone(gen, map, index, reading);
    Block after = ir_if(gen, ir_nonzero(gen, error));
    count_failure(gen, call, error);
    ir_end(gen, after);
    return in_register(scale(gen, reading), call->type);
}

static const Builtin rows[] = {
    {"counter", "counter(event)",
     "The value of a perf counter on this CPU, scaled if it shares the PMU.", "S", &type_uint64, 0,
     NEED_TASK, check_counter, emit_counter},
    {"task_counter", "task_counter(event)",
     "The same for the first thread of the `-c` or `-p` process, read in that thread.", "S",
     &type_uint64, 0, NEED_TASK, check_counter, emit_counter, .data = 1},
};

FAMILY(counter, "Perf counters", rows);
