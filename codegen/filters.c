// What decides whether a clause runs at all: its site, and the process or cgroup that was chosen.
#include <sys/param.h>
#include <unistd.h>

#include "codegen/gen.h"
#include "system/btf.h"

enum { DEEPEST_NAMESPACE = 8, MOST_ANCESTORS = 32 };

Ref gen_cookie(Gen *gen)
{
    const Mechanism *mechanism = gen->site->mechanism;
    if (gen->instance->sites.count == 1)
        return word(gen, gen->site->cookie);
    if (mechanism->cookie == COOKIE_FROM_SYSCALL)
        return ir_load(gen, home_address(gen, gen->cookie), 0);
    gen->instance->uses_cookie = true;
    if (mechanism->cookie == COOKIE_FROM_LINK)
        return HELPER(gen, get_attach_cookie, gen->frame->context);
    return ir_as_number(gen, ir_symbol(gen, COOKIE_SYMBOL));
}

// The helper for this answers only for tasks of the very same namespace, not of those below it.
static Ref id_in_namespace(Gen *gen, Ref task, uint64_t namespace)
{
    const Type *upid = kernel_core_type(gen->system, "struct upid");
    Ref pid = gen_kernel_member(gen, task, "struct task_struct", "thread_pid", 8),
        id = ir_cell(gen, word(gen, 0));
    Ref levels = gen_kernel_member(gen, pid, "struct pid", "level", 4);
    Ref numbers = ir_opn(gen, LLVMAdd, pid, kernel_offset(gen->system, "struct pid", "numbers"));
    Loop loop = ir_loop(gen, DEEPEST_NAMESPACE);
    ir_goto_if(gen, ir_is(gen, LLVMIntUGT, loop.index, levels), loop.done);
    Ref number =
        ir_op(gen, LLVMAdd, numbers, ir_opn(gen, LLVMMul, loop.index, upid ? upid->size : 0));
    Ref owner = gen_kernel_member(gen, number, "struct upid", "ns", 8);
    Block next =
        ir_if(gen, ir_isn(gen, LLVMIntEQ,
                          gen_kernel_member(gen, owner, "struct pid_namespace", "ns.inum", 4),
                          namespace));
    ir_store(gen, id, 0, gen_kernel_member(gen, number, "struct upid", "nr", 4));
    ir_goto(gen, loop.done);
    ir_end(gen, next);
    ir_end_loop(gen, &loop);
    return ir_load(gen, id, 0);
}

Ref gen_task_id(Gen *gen, Ref task, bool of_process)
{
    uint64_t namespace = system_pid_namespace();
    if (!namespace && !task)
        return ir_wrap(
            gen, ir_opn(gen, LLVMLShr, HELPER0(gen, get_current_pid_tgid), of_process ? 32 : 0), 32,
            false);
    if (!namespace)
        return gen_kernel_member(gen, task, "struct task_struct", of_process ? "tgid" : "pid", 4);
    task = task ? task : HELPER0(gen, get_current_task);
    return id_in_namespace(
        gen,
        of_process ? gen_kernel_member(gen, task, "struct task_struct", "group_leader", 8) : task,
        namespace);
}

// The named syscall events leave out 32-bit calls, whose numbers mean something else.
static void select_syscall(Gen *gen, Ref number)
{
    uint64_t highest = 0;
    EACH (site, gen->instance->sites)
        highest = MAX(highest, (*site)->number);
    uint64_t *cookies = arena_alloc(gen->arena, 8 * (highest + 2));
    EACH (site, gen->instance->sites)
        cookies[(*site)->number] = (*site)->cookie;
    Ref table =
        gen_constant_data(gen, arena_printf(gen->arena, "syscalls_%zu", gen->program->units.count),
                          cookies, 8 * (highest + 2));
    Ref cookie = ir_load(
        gen, ir_index(gen, table, ir_opn(gen, LLVMShl, ir_bounded(gen, number, highest + 1), 3)),
        0);
    ir_goto_if(gen, ir_not(gen, cookie), gen->frame->leave);
    ir_store(gen, home_address(gen, gen->cookie), 0, cookie);
    Ref task = ir_pointer(gen, HELPER0(gen, get_current_task_btf));
    Ref status = ir_load_shared(
        gen, task, kernel_offset(gen->system, "struct task_struct", "thread_info.status"), 4);
    ir_goto_if(gen, ir_nonzero(gen, ir_opn(gen, LLVMAnd, status, gen->system->arch->compat_status)),
               gen->frame->leave);
}

static void require_ancestor(Gen *gen, pid_t ancestor)
{
    Ref task = ir_cell(gen, HELPER0(gen, get_current_task));
    Block found = ir_block(gen);
    Loop loop = ir_loop(gen, MOST_ANCESTORS);
    Ref id = gen_task_id(gen, ir_load(gen, task, 0), true);
    ir_goto_if(gen, ir_isn(gen, LLVMIntEQ, id, ancestor), found);
    ir_goto_if(gen, ir_isn(gen, LLVMIntULE, id, 1), loop.done);
    ir_store(gen, task, 0,
             gen_kernel_member(gen, ir_load(gen, task, 0), "struct task_struct", "real_parent", 8));
    ir_end_loop(gen, &loop);
    LLVMBuildBr(gen->builder, gen->frame->leave);
    ir_enter(gen, found);
}

void gen_filters(Gen *gen)
{
    const GenOptions *options = gen->options;
    Block leave = gen->frame->leave;
    if (gen->instance->selector.type) {
        Ref selector =
            value_load(gen, gen_parameter(gen, &gen->instance->selector, NOWHERE), NOWHERE);
        if (gen->site->mechanism->cookie == COOKIE_FROM_SYSCALL)
            select_syscall(gen, selector);
        else
            ir_goto_if(gen, ir_not(gen, selector), leave);
    }
    if (gen->site->provider->has_no_event)
        return;
    if (!child(gen->instance->clause, CLAUSE_ACTION) || options->only_below == getpid())
        ir_goto_if(gen, ir_isn(gen, LLVMIntEQ, gen_task_id(gen, NULL, true), getpid()), leave);
    if (options->only_below)
        require_ancestor(gen, options->only_below);
    else if (options->only_process && !gen->site->provider->binds_to_process)
        ir_goto_if(gen, ir_isn(gen, LLVMIntNE, gen_task_id(gen, NULL, true), options->only_process),
                   leave);
    if (options->cgroup) {
        int cgroup = gen_shared_storage(
            gen, (Storage){"cgroup", BPF_MAP_TYPE_CGROUP_ARRAY, 4, 4, 1, .path = options->cgroup});
        ir_goto_if(
            gen,
            ir_isn(gen, LLVMIntNE,
                   HELPER(gen, current_task_under_cgroup, storage_map(gen, cgroup), word(gen, 0)),
                   1),
            leave);
    }
}

// The request is in shared memory, where a full ring cannot lose it. The record only wakes the
// reader.
void gen_request_exit(Gen *gen, Ref code)
{
    Ref request = ir_opn(gen, LLVMOr, ir_wrap(gen, code, 8, false), EXIT_REQUESTED);
    ir_swap_if(gen, gen_state(gen, offsetof(State, exit_request)), word(gen, 0), request);
    ir_store(gen, gen_state(gen, offsetof(State, live)), 0, word(gen, 0));
    Record record = record_begin(gen, gen_action(gen, "wake", NOWHERE));
    HELPER(gen, ringbuf_output, storage_map(gen, STORAGE_RING), record.memory, record.size,
           word(gen, BPF_RB_FORCE_WAKEUP));
}
