// Records: what a program sends to the runtime through the ring. Only the used part of a large
// string, buffer or stack is sent, and constant strings stay in the manifest.
#include <sys/param.h>

#include "codegen/gen.h"

// Room in the ring for a record that is sent for each event, and for one that is sent in a loop.
enum { RING_FOR_EVENTS = 8 << 20, RING_FOR_LOOPS = 32 << 20 };

Action *gen_action(Gen *gen, const char *handler, Span span)
{
    Action *action = NEW(gen->arena, Action, .handler = handler, .span = span,
                         .fixed_size = sizeof(RecordHeader), .number = gen->program->actions.count,
                         .loss_counter = gen_lost_output(gen));
    PUSH(gen->arena, gen->program->actions, action);
    return action;
}

void record_declare(Gen *gen, Action *action, const Type *type, const char *constant,
                    const char *name)
{
    bool is_fixed = !constant && (!type_is_wide(type) || type->kind == TY_TUPLE);
    PUSH(gen->arena, action->fields, {type, is_fixed ? action->fixed_size : 0, constant, name});
    action->fixed_size += is_fixed ? type_slot_size(type) : 0;
}

static void make_room_in_ring(Gen *gen, const Action *action, size_t largest)
{
    Trigger trigger = gen->site->mechanism->trigger;
    size_t room = largest + 8;
    if (gen->repeats)
        room = trigger == TRIGGER_EVENT ? RING_FOR_EVENTS : RING_FOR_LOOPS;
    else if (trigger == TRIGGER_EVENT || trigger == TRIGGER_ITERATOR)
        room = action->span.source ? RING_FOR_EVENTS : room;
    else if (trigger == TRIGGER_TIMER)
        room *= 4096;
    gen->record_bytes = room >= RING_FOR_EVENTS
                            ? MAX(gen->record_bytes, room)
                            : gen->record_bytes + room * (gen->record_bytes < RING_FOR_EVENTS);
}

Record record_begin(Gen *gen, Action *action)
{
    size_t largest = action->fixed_size;
    bool has_words_only = true;
    EACH (field, action->fields) {
        largest += field->offset || field->constant ? 0 : type_slot_size(field->type) + 8;
        has_words_only &=
            field->constant || type_is_scalar(field->type) || field->type->kind == TY_STRING;
    }
    make_room_in_ring(gen, action, largest);
    Ref memory = has_words_only ? gen_bytes(gen, largest)
                                : gen_temporary(gen, type_array(gen->arena, &type_uint8, largest));
    ir_store(gen, memory, 0, word(gen, action->number));
    return (Record){action, memory, word(gen, action->fixed_size)};
}

void record_put(Gen *gen, Record *record, size_t index, const Expr *value)
{
    const RecordField *field = &record->action->fields.at[index];
    if (field->offset)
        gen_into(gen, ir_at(gen, record->memory, field->offset), value);
    else if (!field->constant)
        record_put_slot(gen, record, index, gen_slot(gen, value));
}

void record_put_slot(Gen *gen, Record *record, size_t index, Ref value)
{
    const RecordField *field = &record->action->fields.at[index];
    if (field->offset) {
        gen_copy(gen, ir_at(gen, record->memory, field->offset), value, field->type);
        return;
    }
    Ref used = gen_copy(gen, ir_index(gen, record->memory, record->size), value, field->type);

    // Masking first and bounding second makes the verifiers of Linux 6.17 and 6.18 warn.
    Ref bounded = ir_bounded(gen, used, type_slot_size(field->type));
    Ref padded = ir_opn(gen, LLVMAnd, ir_opn(gen, LLVMAdd, bounded, 7), ~7ULL);
    record->size = ir_op(gen, LLVMAdd, record->size, padded);
}

void record_put_word(Gen *gen, const Record *record, size_t field, Ref value)
{
    ir_store(gen, record->memory, record->action->fields.at[field].offset, value);
}

// Waking the reader costs more than the rest of a printf. While records flow it polls instead,
// and it says when it goes to sleep.
static Ref gen_wakeup_flags(Gen *gen)
{
    Ref asleep = gen_state(gen, offsetof(State, reader_asleep)),
        flags = ir_cell(gen, word(gen, BPF_RB_NO_WAKEUP));
    Block after = ir_if(gen, ir_nonzero(gen, ir_load_shared(gen, asleep, 0, 8)));
    ir_store(gen, asleep, 0, word(gen, 0));
    ir_store(gen, flags, 0, word(gen, BPF_RB_FORCE_WAKEUP));
    ir_end(gen, after);
    return ir_load(gen, flags, 0);
}

// A function of its own, because a long script has hundreds of calls.
static Ref send_function(Gen *gen)
{
    Ref function = LLVMGetNamedFunction(gen->module, "record.send");
    if (function)
        return function;
    Frame frame;
    frame_begin(gen, &frame, "record.send", 3);
    Ref result = HELPER(gen, ringbuf_output, storage_map(gen, STORAGE_RING),
                        frame_parameter(gen, 0), frame_parameter(gen, 1), gen_wakeup_flags(gen));
    ir_goto_if(gen, ir_not(gen, result), frame.leave);
    ir_atomic(gen, LLVMAtomicRMWBinOpAdd, frame_parameter(gen, 2), word(gen, 1));
    ir_end(gen, frame.leave);
    frame_end(gen, &frame, result);
    return frame.function;
}

int gen_lost_output(Gen *gen)
{
    Span clause = child(gen->instance->clause, CLAUSE_PROBES)->span;
    return gen_counter(gen, (Counter){.kind = "events",
                                      .subject = span_text(gen->arena, clause),
                                      .message = "output was lost because it came faster than it "
                                                 "was read",
                                      .span = clause});
}

Ref record_send_counting(Gen *gen, const Record *record, int counter)
{
    Ref lost = gen_state(gen, offsetof(State, counters) + 8 * (size_t)counter);
    return ir_nonzero(gen, CALL(gen, send_function(gen), record->memory, record->size, lost));
}

void record_send(Gen *gen, const Record *record)
{
    record_send_counting(gen, record, record->action->loss_counter);
}

void gen_send(Gen *gen, Action *action, Expr *const *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        record_declare(gen, action, values[i]->type,
                       values[i]->kind == E_STRING ? values[i]->text : NULL, NULL);
    Record record = record_begin(gen, action);
    for (size_t i = 0; i < count; i++)
        record_put(gen, &record, i, values[i]);
    record_send(gen, &record);
}

void gen_report_failure(Gen *gen, Ref result, const char *helper, Span span)
{
    Block after = ir_if(gen, ir_isn(gen, LLVMIntSLT, result, 0));
    Action *action = gen_action(gen, "helper_error", span);
    action->text = helper;
    record_declare(gen, action, &type_int64, NULL, NULL);
    Record record = record_begin(gen, action);
    record_put_word(gen, &record, 0, result);
    record_send(gen, &record);
    ir_end(gen, after);
}
