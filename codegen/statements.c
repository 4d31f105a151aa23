// Blocks, branches, assignments and jumps.
#include "codegen/gen.h"

enum { LONGEST_BLOCK = 64 }; // in statements
enum { BRANCHES_IN_PART = 100 };

// LLVM takes quadratic time over one straight run of code, so a branch that it cannot see through
// cuts a long one.
static void cut_long_block(Gen *gen)
{
    Block block = LLVMGetInsertBlock(gen->builder);
    gen->block_statements = block == gen->counted_block ? gen->block_statements + 1 : 0;
    gen->counted_block = block;
    if (gen->block_statements < LONGEST_BLOCK)
        return;
    Ref never = gen_state(gen, offsetof(State, zero));
    Block after = ir_if(gen, ir_nonzero(gen, ir_load_shared(gen, never, 0, 8)));
    ir_store_shared(gen, never, 0, word(gen, 0));
    ir_end(gen, after);
}

void gen_statement(Gen *gen, const Expr *expr)
{
    cut_long_block(gen);
    size_t stack = gen->frame->stack_used, scratch = gen->scratch_used;
    gen_expr(gen, expr);
    gen->frame->stack_used = stack;
    gen->scratch_used = scratch;
}

size_t count_branches(const Expr *expr)
{
    size_t count = expr->kind == E_IF;
    EACH (each, expr->operands)
        count += *each ? count_branches(*each) : 0;
    return count;
}

// A jump reaches only 32,767 instructions, so a block with many branches becomes several functions.
// Returns how many statements that has taken care of.
static size_t gen_in_parts(Gen *gen, Expr *const *statements, size_t count)
{
    size_t first = 0, branches = 0;
    for (size_t next = 0; next < count; next++) {
        size_t own = count_branches(statements[next]);
        if (own > BRANCHES_IN_PART) { // its own blocks are split instead
            for (; first <= next; first++)
                gen_statement(gen, statements[first]);
            branches = 0;
            continue;
        }

        branches += own;
        if (branches >= BRANCHES_IN_PART) {
            gen_apart(gen, statements + first, next + 1 - first);
            first = next + 1;
            branches = 0;
        }
    }
    return first;
}

static Value gen_block(Gen *gen, const Expr *block)
{
    bool has_value = block->type->kind != TY_VOID;
    size_t done = 0;
    if (gen->has_many_branches && !gen->frame->outer && !gen->repeats)
        done = gen_in_parts(gen, block->operands.at, block->operands.count - has_value);

    for (size_t i = done; i + has_value < block->operands.count; i++)
        gen_statement(gen, operand(block, i));
    return has_value ? gen_expr(gen, LAST(block->operands)) : NO_VALUE;
}

static Value gen_if(Gen *gen, const Expr *choice)
{
    const Type *type = choice->type;
    Ref result = NULL;
    if (type->kind != TY_VOID)
        result = type_is_scalar(type) ? ir_cell(gen, NULL) : gen_temporary(gen, type);

    // The verifier remembers at most 8,192 branches on one path, and takes the straight one first.
    Ref condition = ir_nonzero(gen, gen_word(gen, operand(choice, 0)));
    Block after = gen->has_many_branches ? ir_if_unlikely(gen, condition) : ir_if(gen, condition);
    for (int branch = 1; branch <= 2; branch++) {
        if (result)
            gen_into(gen, result, operand(choice, branch));
        else
            gen_statement(gen, operand(choice, branch));
        after = branch == 1 ? ir_else(gen, after) : after;
    }
    ir_end(gen, after);
    if (!result)
        return NO_VALUE;
    return type_is_scalar(type) ? in_register(ir_load(gen, result, 0), type)
                                : in_slot(result, type);
}

static bool mentions(const Expr *expr, const Variable *variable)
{
    EACH (each, expr->operands)
        if (mentions(*each, variable))
            return true;
    return expr->variable == variable;
}

static void gen_assignment(Gen *gen, const Expr *target, const Expr *value)
{
    if (target->kind == E_ELEMENT)
        gen_assign_element(gen, target, value);
    else if (!type_is_scalar(value->type) &&
             (target->variable->is_addressed || mentions(value, target->variable)))
        value_store(gen, variable_address(gen, target->variable), gen_expr(gen, value),
                    value->span);
    else
        gen_into(gen, variable_address(gen, target->variable), value);
}

static Ref gen_update_variable(Gen *gen, const Expr *update)
{
    const Expr *target = operand(update, 0);
    Ref amount = gen_word(gen, operand(update, 1)), old = gen_word(gen, target);
    Ref new = gen_convert(gen, in_register(gen_arithmetic(gen, update, old, amount), &type_int64),
                          target->type, update->span)
                  .ref;
    ir_store(gen, variable_address(gen, target->variable), 0, new);
    return update->number ? old : new;
}

// Inside a loop, each enclosing loop sees the flag and ends in turn.
void gen_return(Gen *gen)
{
    if (gen->frame->outer)
        ir_store(gen, home_address(gen, gen->returning), 0, word(gen, 1));
    ir_goto(gen, gen->frame->outer ? gen->frame->last_iteration : gen->frame->leave);
}

Value gen_control(Gen *gen, const Expr *expr)
{
    switch (expr->kind) {
    case E_BLOCK:
        return gen_block(gen, expr);
    case E_IF:
        return gen_if(gen, expr);
    case E_UPDATE:
        return in_register(operand(expr, 0)->map ? gen_update_element(gen, expr)
                                                 : gen_update_variable(gen, expr),
                           expr->type);
    case E_ASSIGN:
        gen_assignment(gen, operand(expr, 0), operand(expr, 1));
        break;
    case E_UNROLL:
        gen->repeats++;
        for (uint64_t i = 0; i < expr->number; i++)
            gen_statement(gen, operand(expr, 0));
        gen->repeats--;
        break;
    case E_RETURN:
        if (expr->operands.count && gen->result)
            ir_store(gen, home_address(gen, gen->result), 0, gen_word(gen, operand(expr, 0)));
        gen_return(gen);
        break;
    case E_BREAK:
    case E_CONTINUE:
        ir_goto(gen, expr->kind == E_BREAK ? gen->frame->last_iteration : gen->frame->leave);
        break;
    default:
        gen_loop(gen, expr);
    }
    return NO_VALUE;
}
