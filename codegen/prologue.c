// The prologue: one evaluator of location expressions serves every provider. A return probe has
// the same evaluator run at the function's entry (calls.c).
#include <sys/param.h>

#include "codegen/gen.h"

Ref gen_context_word(Gen *gen, size_t offset, size_t size)
{
    return ir_load_shared(gen, gen->frame->context, offset, size);
}

Ref gen_as_after_return(Gen *gen, size_t offset, Ref value)
{
    const Arch *arch = gen->system->arch;
    Ref is_early = gen_is_before_return(gen);
    if (!is_early)
        return value;

    Ref top = gen_context_word(gen, arch->stack_pointer, 8);
    if ((int)offset == arch->stack_pointer)
        return ir_choose(gen, is_early, ir_opn(gen, LLVMAdd, top, arch->return_address_size),
                         value);
    if ((int)offset == arch->instruction_pointer)
        return ir_choose(gen, is_early, gen_peek(gen, top, 8, SPACE_USER, NOWHERE), value);
    return value;
}

static Ref run_steps(Gen *gen, const Piece *piece, Space space, Span span)
{
    static const LLVMOpcode opcodes[] = {
        [STEP_ADD] = LLVMAdd,
        [STEP_SUBTRACT] = LLVMSub,
        [STEP_MULTIPLY] = LLVMMul,
        [STEP_AND] = LLVMAnd,
        [STEP_OR] = LLVMOr,
        [STEP_SHIFT_LEFT] = LLVMShl,
        [STEP_SHIFT_RIGHT] = LLVMLShr,
        [STEP_SHIFT_RIGHT_SIGNED] = LLVMAShr,
    };
    Ref *top = (Ref *)arena_alloc(gen->arena, (piece->steps.count + 1) * sizeof(Ref));
    EACH (step, piece->steps) {
        if (step->kind == STEP_CONTEXT) {
            *++top = gen_context_word(gen, step->operand, step->size);
            if (gen->site->mechanism->has_typed_context)
                *top = ir_as_number(gen, *top);
        } else if (step->kind == STEP_AFTER_RETURN) {
            *top = gen_as_after_return(gen, step->operand, *top);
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
        size_t size = piece->size ? piece->size : type->size;
        Ref value = run_steps(gen, piece, parameter->space, span);
        if (piece->in_memory)
            gen_read(gen, ir_at(gen, whole, offset), word(gen, size), value, parameter->space,
                     span);
        else
            ir_store(gen, whole, offset, ir_wrap(gen, value, 8 * MIN(size, 8), false));
        offset += size;
    }
    return (Value){.ref = whole, .type = type, .place = type_is_scalar(type) ? IN_STRUCT : IN_SLOT};
}

Value gen_locate(Gen *gen, const Parameter *parameter, Span span)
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
    return gen_locate(gen, parameter, span);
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
