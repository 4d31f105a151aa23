// The prologue: one evaluator of location expressions serves every provider. A return probe has
// the same evaluator run at the function's entry, and finds the values again at its return.
#include <sys/param.h>

#include "codegen/gen.h"
#include "system/btf.h"

enum { PENDING_CALLS = 32768 };

Ref gen_context_word(Gen *gen, size_t offset, size_t size)
{
    return ir_load_shared(gen, gen->frame->context, offset, size);
}

static Ref run_steps(Gen *gen, const Piece *piece, Space space, Span span)
{
    static const LLVMOpcode opcodes[] = {
        [STEP_ADD] = LLVMAdd,          [STEP_SUBTRACT] = LLVMSub, [STEP_MULTIPLY] = LLVMMul,
        [STEP_AND] = LLVMAnd,          [STEP_OR] = LLVMOr,        [STEP_SHIFT_LEFT] = LLVMShl,
        [STEP_SHIFT_RIGHT] = LLVMLShr,
    };
    Ref *top = (Ref *)arena_alloc(gen->arena, (piece->steps.count + 1) * sizeof(Ref));
    EACH (step, piece->steps) {
        if (step->kind == STEP_CONTEXT) {
            *++top = gen_context_word(gen, step->operand, step->size);
            if (gen->site->mechanism->has_typed_context)
                *top = ir_as_number(gen, *top);
        } else if (step->kind == STEP_CONTEXT_ADDRESS) {
            *++top = ir_as_number(gen, gen->frame->context);
        } else if (step->kind == STEP_CONSTANT) {
            *++top = word(gen, step->operand);
        } else if (step->kind == STEP_LOAD) {
            *top = gen_peek(gen, *top, step->size, space, span);
        } else {
            top--;
            *top = ir_op(gen, opcodes[step->kind], top[0], top[1]);
        }
    }
    return *top;
}

static Value assemble(Gen *gen, const Parameter *parameter, Span span)
{
    const Type *type = parameter->type;
    Ref whole = gen_temporary(gen, type_array(gen->arena, &type_uint8, type->size + 8));
    size_t offset = 0;
    gen_zero_bytes(gen, whole, type->size);
    EACH (piece, parameter->pieces) {
        size_t size = piece->size ? piece->size : MIN(type->size, 8);
        Ref value = run_steps(gen, piece, parameter->space, span);
        if (piece->in_memory)
            gen_read(gen, ir_at(gen, whole, offset), word(gen, size), value, parameter->space,
                     span);
        else
            ir_store(gen, whole, offset, ir_wrap(gen, value, 8 * size, false));
        offset += size;
    }
    return (Value){.ref = whole, .type = type, .place = type_is_scalar(type) ? IN_STRUCT : IN_SLOT};
}

static Value locate(Gen *gen, const Parameter *parameter, Span span)
{
    const Type *type = parameter->type;
    if (parameter->pieces.count != 1 ||
        (!parameter->pieces.at[0].in_memory && !type_is_scalar(type)))
        return assemble(gen, parameter, span);
    Ref value = run_steps(gen, parameter->pieces.at, parameter->space, span);
    if (parameter->pieces.at[0].in_memory)
        return (Value){value, type, IN_TRACED, parameter->space};
    // The bits of a register above a narrow argument are undefined.
    value = ir_wrap(gen, value, 8 * (size_t)type->size, type->is_signed);
    return in_register(type->kind == TY_BOOL ? ir_word(gen, ir_nonzero(gen, value)) : value, type);
}

Value gen_parameter(Gen *gen, const Parameter *parameter, Span span)
{
    for (size_t i = 0; parameter->saved_at_entry && i < gen->instance->saved.count; i++)
        if (gen->instance->saved.at[i] == parameter)
            return in_slot(home_address(gen, gen->saved[i]), parameter->type);
    return locate(gen, parameter, span);
}

void gen_fetches(Gen *gen)
{
    EACH (fetch, gen->instance->fetches) {
        ir_store(gen, variable_address(gen, fetch->faulted), 0, word(gen, 0));
        gen->fault = fetch->faulted;
        Expr target = {
            .kind = E_VARIABLE, .type = fetch->variable->type, .variable = fetch->variable};
        Expr assignment = {.kind = E_ASSIGN,
                           .type = &type_void,
                           .operands = {(Expr *[]){&target, fetch->value}, 2, 2}};
        gen_statement(gen, &assignment);
        gen->fault = NULL;
    }
}

static size_t saved_size(const Gen *gen)
{
    size_t size = 8; // the time
    EACH (parameter, gen->instance->saved)
        size += type_slot_size((*parameter)->type);
    return size;
}

// A call whose return is never seen leaves its entry behind, so the oldest are evicted.
static Ref pending_calls(Gen *gen)
{
    const char *name = arena_printf(gen->arena, "calls_%zu", gen->program->units.count);
    return storage_map(gen, gen_shared_storage(gen, (Storage){name, BPF_MAP_TYPE_LRU_HASH, 24,
                                                              saved_size(gen), PENDING_CALLS}));
}

// The stack pointer tells apart the calls of one thread, however deeply they recurse; the site
// tells apart functions that end in a jump to one another.
static Ref call_key(Gen *gen, bool at_return)
{
    const Arch *arch = gen->system->arch;
    Ref key = gen_bytes(gen, 24), frame = ir_as_number(gen, gen->frame->context);
    if (gen->site->mechanism->has_registers)
        frame = ir_opn(gen, LLVMSub, gen_context_word(gen, arch->stack_pointer, 8),
                       at_return ? arch->return_address_size : 0);
    ir_store(gen, key, 0, HELPER0(gen, get_current_pid_tgid));
    ir_store(gen, key, 8, frame);
    ir_store(gen, key, 16, gen_cookie(gen));
    return key;
}

// A session link has room for one word, which is enough for the time alone.
static Ref session_word(Gen *gen)
{
    if (!gen->site->mechanism->is_session || gen->instance->saved.count)
        return NULL;
    Ref address = ir_pointer(gen, gen_session_call(gen, "bpf_session_cookie"));
    ir_goto_if(gen, ir_not(gen, address), gen->frame->leave);
    return address;
}

// Both kfuncs gained a parameter in Linux 7.0.
Ref gen_session_call(Gen *gen, const char *name)
{
    const Type *prototype = btf_function(kernel_btf(gen->system, NULL), name);
    size_t count = prototype ? prototype->fields.count : 0;
    return ir_call(gen, ir_function(gen, name, count), count, &(Ref){gen->frame->context});
}

void gen_save_entry(Gen *gen)
{
    Ref carried = session_word(gen), values = carried ? carried : gen_bytes(gen, saved_size(gen));
    size_t offset = 8;
    EACH (parameter, gen->instance->saved) {
        value_store(gen, ir_at(gen, values, offset), locate(gen, *parameter, NOWHERE), NOWHERE);
        offset += type_slot_size((*parameter)->type);
    }
    ir_store(gen, values, 0, HELPER0(gen, ktime_get_ns));
    if (!carried)
        HELPER(gen, map_update_elem, pending_calls(gen), call_key(gen, false), values,
               word(gen, BPF_ANY));
}

void gen_restore_entry(Gen *gen)
{
    Ref values = session_word(gen), key = values ? NULL : call_key(gen, true);
    if (key) {
        values = ir_pointer(gen, HELPER(gen, map_lookup_elem, pending_calls(gen), key));
        Block found = ir_if(gen, ir_not(gen, values));
        gen_count(gen, (Counter){"missed_entry", gen->site->probe,
                                 "a return was skipped because its entry had not been seen",
                                 gen->site->span});
        ir_goto(gen, gen->frame->leave);
        ir_end(gen, found);
    }
    ir_store(gen, home_address(gen, gen->duration), 0,
             ir_op(gen, LLVMSub, HELPER0(gen, ktime_get_ns), ir_load(gen, values, 0)));
    size_t offset = 8;
    for (size_t i = 0; i < gen->instance->saved.count; i++) {
        const Type *type = gen->instance->saved.at[i]->type;
        gen_copy(gen, home_address(gen, gen->saved[i]), ir_at(gen, values, offset), type);
        offset += type_slot_size(type);
    }
    if (key)
        HELPER(gen, map_delete_elem, pending_calls(gen), key);
}
