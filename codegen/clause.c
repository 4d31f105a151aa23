// One BPF program for each clause and layout:
//
//     live? -> preemption off -> scratch -> filters -> fetches -> predicate -> action -> undo
#include <ctype.h>

#include "codegen/gen.h"

// More would make LLVM spill past the end of the stack.
enum { MOST_IN_REGISTERS = 12 };
enum { MANY_BRANCHES = 400 };
enum { LONGEST_CLAUSE = 100000, LONGEST_STRAIGHT_CLAUSE = 400000 };

static void place_variables(Gen *gen)
{
    Instance *instance = gen->instance;
    size_t in_registers = 0;
    EACH (variable, instance->variables)
        (*variable)->home = NULL;
    EACH (each, instance->variables) {
        Variable *variable = *each;
        if (variable->home || !variable->type)
            continue;
        bool local = type_is_scalar(variable->type) && !variable->is_addressed &&
                     in_registers++ < MOST_IN_REGISTERS;
        variable->home = gen_home(gen, type_slot_size(variable->type), local);
        if (variable->is_flag)
            ir_store(gen, variable_address(gen, variable), 0, word(gen, 0));
    }
    gen->saved = (Home **)arena_alloc(gen->arena, instance->saved.count * sizeof(Home *));
    for (size_t i = 0; i < instance->saved.count; i++)
        gen->saved[i] = gen_home(gen, type_slot_size(instance->saved.at[i]->type), false);
}

static Home *zeroed_home(Gen *gen, bool wanted)
{
    Home *home = wanted ? gen_home(gen, 8, true) : NULL;
    if (home)
        ir_store(gen, home_address(gen, home), 0, word(gen, 0));
    return home;
}

static void count_event(Gen *gen, Unit *unit)
{
    if (gen->options->interactive || gen->options->counts_hits) {
        Counter hits = {"hits", unit->function, unit->function, NOWHERE};
        unit->hit_counter = gen_counter(gen, hits);
        gen_count(gen, hits);
    }
    uint64_t most = gen->options->max_events;
    if (!most || gen->site->provider->has_no_event)
        return;
    Ref before = ir_atomic(gen, LLVMAtomicRMWBinOpAdd, gen_state(gen, offsetof(State, events)),
                           word(gen, 1));
    ir_goto_if(gen, ir_isn(gen, LLVMIntUGE, before, most), gen->frame->leave);
    Block after = ir_if(gen, ir_isn(gen, LLVMIntEQ, before, most - 1));
    gen_request_exit(gen, word(gen, 0));
    ir_end(gen, after);
}

static void gen_body(Gen *gen, Unit *unit)
{
    Instance *instance = gen->instance;
    if (instance->needs & NEED_ENTRY)
        gen_restore_entry(gen);
    gen_fetches(gen);
    if (instance->predicate)
        ir_goto_if(gen, ir_not(gen, gen_word(gen, instance->predicate)), gen->frame->leave);
    count_event(gen, unit);
    if (unit->mechanism->trigger == TRIGGER_BENCH)
        gen_repeat(gen, BENCH_REPEATS, instance->action);
    else
        gen_statement(gen, instance->action);
}

static void guard(Gen *gen, const char *kfunc)
{
    if (turns_preemption_off(gen))
        ir_call(gen, ir_function(gen, kfunc, 0), 0, NULL);
}

static void begin_body(Gen *gen, Unit *unit)
{
    gen->scratch_used = gen->scratch_size = SCRATCH_START;
    gen->cookie = gen_home(gen, 8, true);
    gen->duration = gen_home(gen, 8, true);
    gen->returning = zeroed_home(gen, gen->instance->has_loops);
    gen->result = zeroed_home(gen, gen->site->mechanism->trigger == TRIGGER_TEST);
    place_variables(gen);
    frozen_begin(gen, unit);
    gen_filters(gen);
}

// BPF's jumps reach about a third as far, and LLVM would take many seconds to find that out. A
// clause that runs unconditionally has no jump over its whole length.
static void limit_size(Gen *gen, const Unit *unit)
{
    size_t size = 0, limit = fires_while_live(unit->mechanism->trigger) ? LONGEST_CLAUSE
                                                                        : LONGEST_STRAIGHT_CLAUSE;
    for (Block block = LLVMGetFirstBasicBlock(gen->frame->function); block;
         block = LLVMGetNextBasicBlock(block))
        for (Ref at = LLVMGetFirstInstruction(block); at; at = LLVMGetNextInstruction(at))
            size++;
    if (size > limit)
        diag_error(gen->diagnostics, unit->span,
                   "this clause has more than %zu operations; split it, or use `for` in place of "
                   "`unroll`",
                   limit);
}

// The runtime holds this against the samples that were due.
static int count_runs(Gen *gen)
{
    int storage = gen_storage(gen, (Storage){.name = "runs",
                                             .type = BPF_MAP_TYPE_PERCPU_ARRAY,
                                             .key_size = 4,
                                             .value_size = 8,
                                             .entries = 1,
                                             .per_load = true});
    Ref key = ir_cell(gen, word(gen, 0));
    Ref runs = ir_pointer(gen, HELPER(gen, map_lookup_elem, storage_map(gen, storage), key));
    Block after = ir_if(gen, ir_nonzero(gen, runs));
    ir_store(gen, runs, 0, ir_opn(gen, LLVMAdd, ir_load(gen, runs, 0), 1));
    ir_end(gen, after);
    return storage;
}

static void gen_program(Gen *gen, Unit *unit, bool is_entry)
{
    Frame frame;
    const Mechanism *mechanism = unit->mechanism;
    frame_begin(gen, &frame, is_entry ? unit->entry_function : unit->function, 1);
    frame.context = frame_parameter(gen, 0);
    frame.last_iteration = ir_block(gen);
    Ref result = ir_cell(gen, word(gen, mechanism->filters_perf));
    Block done = ir_block(gen), body = ir_block(gen);
    gen->roles = is_entry ? TRACKING_ROLES : RETURNING_ROLES;
    if (mechanism->program_type == BPF_PROG_TYPE_PERF_EVENT)
        unit->run_counter = count_runs(gen);
    // An entry is recorded even before the probes are live, since its return may come after.
    Ref entering =
        mechanism->is_session
            ? ir_not(gen, ir_wrap(gen, gen_session_call(gen, "bpf_session_is_return"), 8, false))
            : NULL;
    if (fires_while_live(mechanism->trigger) && !is_entry && !gen->instance->frozen.count) {
        Ref dormant = ir_not(gen, ir_load_shared(gen, gen_state(gen, offsetof(State, live)), 0, 8));
        ir_goto_if(gen, entering ? ir_op(gen, LLVMAnd, dormant, ir_not(gen, entering)) : dormant,
                   done);
    }
    guard(gen, GUARD_BEGIN);
    gen_keep_own_stack(gen);
    frame.setup = LLVMGetInsertBlock(gen->builder);
    ir_enter(gen, body);
    begin_body(gen, unit);
    if (is_entry || entering) {
        Block returning = ir_if(gen, entering ? entering : ir_not(gen, word(gen, 0)));
        gen_save_entry(gen);
        ir_goto(gen, frame.leave);
        ir_end(gen, returning);
    }
    if (!is_entry)
        gen_body(gen, unit);
    ir_end(gen, frame.leave);
    frozen_end(gen);
    if (gen->result)
        ir_store(gen, result, 0, ir_load(gen, home_address(gen, gen->result), 0));
    gen_release_scratch(gen);
    ir_end(gen, frame.last_iteration);
    guard(gen, GUARD_END);
    LLVMBuildBr(gen->builder, done);
    // Only now is it known whether the program starts by finding its scratch space.
    unit->uses_scratch |= frame.scratch != NULL;
    ir_enter(gen, frame.setup);
    LLVMBuildBr(gen->builder, body);
    ir_enter(gen, done);
    limit_size(gen, unit);
    frame_end(gen, &frame, ir_load(gen, result, 0));
}

// What bpftool and fentry:bpf call the program.
static const char *program_name(Gen *gen, const char *suffix)
{
    char *name = arena_printf(gen->arena, "%.80s_%zu%s", gen->site->probe,
                              gen->program->units.count + 1, suffix);
    for (char *c = name; *c; c++)
        *c = isalnum((unsigned char)*c) ? *c : '_';
    return name;
}

void gen_instance(Gen *gen, Instance *instance)
{
    gen->instance = instance;
    gen->site = instance->sites.at[0];
    const Mechanism *mechanism = gen->site->mechanism;
    gen->has_many_branches = instance->action && count_branches(instance->action) > MANY_BRANCHES;
    instance->has_loops |= mechanism->trigger == TRIGGER_BENCH || gen->has_many_branches;
    Unit unit = {program_name(gen, ""),
                 NULL,
                 mechanism,
                 instance->sites,
                 instance->clause_index,
                 child(instance->clause, CLAUSE_PROBES)->span,
                 instance->clause->span,
                 .hit_counter = -1,
                 .run_counter = NO_STORAGE};
    if (instance->needs & NEED_ENTRY && !mechanism->is_session) {
        unit.entry_function = program_name(gen, "_entry");
        gen_program(gen, &unit, true);
    }
    gen_program(gen, &unit, false);
    unit.uses_cookie = instance->uses_cookie;
    PUSH(gen->arena, gen->program->units, unit);
}
