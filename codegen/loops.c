// Loops. Each body is a function that a kernel helper calls, so the verifier need not walk the
// iterations. What a body shares with its clause lives in the scratch space, whose contents the
// verifier does not track, so it sees every iteration as the same.
#include "codegen/gen.h"

enum { MOST_ITERATIONS = 1 << 23 }; // BPF_MAX_LOOPS

typedef struct {
    Frame frame;
    Ref environment;
    Home *stopped;
} Body;

// The body's last parameter points to the context and the scratch space.
static void begin_body(Gen *gen, Body *body, unsigned parameters)
{
    Ref scratch = gen_scratch(gen);
    Frame *outer = gen->frame;
    if (!outer->environment)
        outer->environment = ir_cells(gen, 2);
    body->environment = outer->environment;
    ir_store(gen, body->environment, 0, outer->context);
    ir_store(gen, body->environment, 8, scratch);
    body->stopped = gen_home(gen, 8, false);
    ir_store(gen, home_address(gen, body->stopped), 0, word(gen, 0));
    frame_begin(gen, &body->frame, arena_printf(gen->arena, "loop.%zu", gen->functions++),
                parameters);
    Ref environment = frame_parameter(gen, parameters - 1);
    body->frame.context = ir_pointer(gen, ir_load(gen, environment, 0));
    body->frame.scratch = ir_pointer(gen, ir_load(gen, environment, 8));
    body->frame.last_iteration = ir_block(gen);
    gen->repeats++;
}

static void end_body(Gen *gen, Body *body)
{
    ir_end(gen, body->frame.leave);
    LLVMBuildRet(gen->builder, word(gen, 0));
    ir_enter(gen, body->frame.last_iteration);
    ir_store(gen, home_address(gen, body->stopped), 0, word(gen, 1));
    frame_end(gen, &body->frame, word(gen, 1));
    gen->repeats--;
}

static Ref was_stopped(Gen *gen, const Body *body)
{
    return ir_nonzero(gen, ir_load(gen, home_address(gen, body->stopped), 0));
}

static void run_body(Gen *gen, const Body *body, Ref count, Span span)
{
    Ref iterations = ir_bounded(gen, count, MOST_ITERATIONS);
    // Given a count that it knows is 0, Linux 6.12 drops the body, keeps the call, and warns.
    Block after = ir_if(gen, ir_nonzero(gen, iterations));
    HELPER(gen, loop, iterations, body->frame.function, body->environment, word(gen, 0));
    ir_end(gen, after);
    Ref cut_short = ir_op(gen, LLVMAnd, ir_isn(gen, LLVMIntUGT, count, MOST_ITERATIONS),
                          ir_not(gen, was_stopped(gen, body)));
    gen_count_if(gen, cut_short,
                 (Counter){"loop_limit", gen->site->probe,
                           "this loop was ended at the kernel's limit of 8,388,608 iterations",
                           span});
}

static void gen_range(Gen *gen, const Expr *loop)
{
    Ref start = gen_word(gen, operand(loop, 0)), end = gen_word(gen, operand(loop, 1));
    Home *first = gen_home(gen, 8, false);
    ir_store(gen, home_address(gen, first), 0, start);
    Body body;
    begin_body(gen, &body, 2);
    Ref index = ir_wrap(gen, LLVMGetParam(body.frame.function, 0), 32, false);
    ir_store(gen, variable_address(gen, loop->variable), 0,
             ir_op(gen, LLVMAdd, ir_load(gen, home_address(gen, first), 0), index));
    gen_statement(gen, operand(loop, 2));
    end_body(gen, &body);
    Ref runs = ir_is(gen, loop->is_signed ? LLVMIntSLT : LLVMIntULT, start, end);
    run_body(gen, &body, ir_choose(gen, runs, ir_op(gen, LLVMSub, end, start), word(gen, 0)),
             loop->span);
}

static void gen_counted(Gen *gen, uint64_t times, const Expr *condition, const Expr *statement,
                        Span span)
{
    Body body;
    begin_body(gen, &body, 2);
    if (condition)
        ir_goto_if(gen, ir_not(gen, gen_word(gen, condition)), body.frame.last_iteration);
    gen_statement(gen, statement);
    end_body(gen, &body);
    run_body(gen, &body, word(gen, times), span);
}

void gen_repeat(Gen *gen, uint64_t times, const Expr *body)
{
    gen_counted(gen, times, NULL, body, body->span);
}

static void leave_if_returning(Gen *gen)
{
    Ref returning = ir_nonzero(gen, ir_load(gen, home_address(gen, gen->returning), 0));
    ir_goto_if(gen, returning, gen->frame->outer ? gen->frame->last_iteration : gen->frame->leave);
}

void gen_apart(Gen *gen, Expr *const *statements, size_t count)
{
    Body body;
    begin_body(gen, &body, 1);
    for (size_t i = 0; i < count; i++)
        gen_statement(gen, statements[i]);
    end_body(gen, &body);

    CALL(gen, body.frame.function, body.environment);
    leave_if_returning(gen);
}

void gen_each_entry(Gen *gen, const Map *map, Ref generation, Visit *visit, const void *data)
{
    const MapPlan *plan = map_plan(gen, map);
    const Pool *entries = &plan->header->entries;
    Home *wanted = gen_home(gen, 8, false);
    ir_store(gen, home_address(gen, wanted), 0, generation);

    Body body;
    begin_body(gen, &body, 2);
    ir_store(gen, table_request(gen), 0, ir_load(gen, home_address(gen, wanted), 0));
    Ref number = ir_wrap(gen, LLVMGetParam(body.frame.function, 0), 32, false);
    Ref place = table_ask(gen, plan, (TableCall){.operation = "visit", .value = number});
    Ref entry = table_address(gen, plan, entries, place, body.frame.leave);
    visit(gen, &(Visited){.place = place, .key = ir_at(gen, entry, plan->key_offset)}, data);
    end_body(gen, &body);

    Ref used = ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, entries.used)), 0, 8);
    run_body(gen, &body, ir_bounded(gen, used, entries->room), map->value_span);
}

static void visit_for_script(Gen *gen, const Visited *entry, const void *data)
{
    const Expr *loop = data;
    Ref pair = variable_address(gen, loop->variable);
    Ref value = ir_at(gen, pair, loop->variable->type->fields.at[1].offset);
    gen_copy(gen, pair, entry->key, loop->map->key);
    map_take_value(gen, loop->map, entry->place, value, map_copy_readable);
    gen_statement(gen, operand(loop, 0));
}

void gen_loop(Gen *gen, const Expr *loop)
{
    if (loop->kind == E_FOR_RANGE)
        gen_range(gen, loop);
    else if (loop->kind == E_WHILE)
        gen_counted(gen, MOST_ITERATIONS + 1, operand(loop, 0), operand(loop, 1), loop->span);
    else
        gen_each_entry(gen, loop->map, map_generation(gen, loop->map), visit_for_script, loop);
    leave_if_returning(gen);
}
