// What decides whether a clause runs at all: its site, and the process or cgroup that was chosen.
#include <sys/param.h>
#include <sys/stat.h>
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
        return ir_wrap(gen, HELPER(gen, get_attach_cookie, gen->frame->context), COOKIE_ROLES_SHIFT,
                       false);
    return ir_as_number(gen, ir_symbol(gen, COOKIE_SYMBOL));
}

Ref gen_site_name(Gen *gen, bool of_function)
{
    Ref cookie = ir_opn(gen, LLVMLShr, gen_cookie(gen), of_function ? COOKIE_NAME_BITS : 0);
    return ir_wrap(gen, cookie, COOKIE_NAME_BITS, false);
}

Ref gen_pid_number(Gen *gen, Ref pid, Ref level)
{
    const Type *upid = kernel_core_type(gen->system, "struct upid");
    Ref numbers = ir_opn(gen, LLVMAdd, pid, kernel_offset(gen->system, "struct pid", "numbers"));
    return ir_op(gen, LLVMAdd, numbers, ir_opn(gen, LLVMMul, level, upid ? upid->size : 0));
}

// The helper for this answers only for tasks of the very same namespace, not of those below it.
static Ref id_in_namespace(Gen *gen, Ref task, uint64_t namespace)
{
    Ref pid = gen_kernel_member(gen, task, "struct task_struct", "thread_pid", 8),
        id = ir_cell(gen, word(gen, 0));
    Ref levels = gen_kernel_member(gen, pid, "struct pid", "level", 4);
    Loop loop = ir_loop(gen, DEEPEST_NAMESPACE);
    ir_goto_if(gen, ir_is(gen, LLVMIntUGT, loop.index, levels), loop.done);
    Ref number = gen_pid_number(gen, pid, loop.index);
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

// A cgroup's id is the inode of its folder. Here and below, a NULL task is the current one.
static Ref is_under_cgroup(Gen *gen, Ref task, const char *path)
{
    int chosen = gen_shared_storage(
        gen, (Storage){"cgroup", BPF_MAP_TYPE_CGROUP_ARRAY, 4, 4, 1, .path = path});
    if (!task)
        return ir_isn(
            gen, LLVMIntEQ,
            HELPER(gen, current_task_under_cgroup, storage_map(gen, chosen), word(gen, 0)), 1);
    struct stat status = {0};
    stat(path, &status); // the runtime reports a bad path
    Ref set = gen_kernel_member(gen, task, "struct task_struct", "cgroups", 8);
    Ref cgroup = ir_cell(gen, gen_kernel_member(gen, set, "struct css_set", "dfl_cgrp", 8));
    Ref id = ir_cell(gen, NULL);
    Loop loop = ir_loop(gen, MOST_ANCESTORS);
    Ref node = gen_kernel_member(gen, ir_load(gen, cgroup, 0), "struct cgroup", "kn", 8);
    ir_store(gen, id, 0, gen_kernel_member(gen, node, "struct kernfs_node", "id", 8));
    ir_goto_if(gen, ir_isn(gen, LLVMIntEQ, ir_load(gen, id, 0), status.st_ino), loop.done);
    ir_store(gen, cgroup, 0,
             gen_kernel_member(gen, ir_load(gen, cgroup, 0), "struct cgroup", "self.parent", 8));
    ir_goto_if(gen, ir_not(gen, ir_load(gen, cgroup, 0)), loop.done);
    ir_end_loop(gen, &loop);
    return ir_isn(gen, LLVMIntEQ, ir_load(gen, id, 0), status.st_ino);
}

static void reject_own_process(Gen *gen, Ref task, Block rejected)
{
    ir_goto_if(gen, ir_isn(gen, LLVMIntEQ, gen_task_id(gen, task, true), getpid()), rejected);
}

void gen_require_chosen(Gen *gen, Ref task, Block otherwise)
{
    const GenOptions *options = gen->options;
    if (options->follows)
        ir_goto_if(gen, ir_not(gen, gen_is_followed(gen, task)), otherwise);
    else if (options->only_process && (task || !gen->site->mechanism->binds_to_process))
        ir_goto_if(gen, ir_isn(gen, LLVMIntNE, gen_task_id(gen, task, true), options->only_process),
                   otherwise);
    if (options->cgroup)
        ir_goto_if(gen, ir_not(gen, is_under_cgroup(gen, task, options->cgroup)), otherwise);
}

void gen_filters(Gen *gen)
{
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
    if (!child(gen->instance->clause, CLAUSE_ACTION))
        reject_own_process(gen, NULL, leave);
    if (!(gen->instance->needs & NEED_EVERY_TASK))
        gen_require_chosen(gen, NULL, leave);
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
