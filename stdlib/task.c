// The current task and CPU.
#include "stdlib/stdlib.h"
#include "system/btf.h"

enum { COMM_SIZE = 16 };

static Expr *check_id(Checker *checker, Expr *call)
{
    if (call->operands.count &&
        (operand(call, 0)->kind != E_WORD || !is_word_in(operand(call, 0)->text, "curr_ns init")))
        return fail(checker, operand(call, 0)->span, "the namespace is curr_ns or init");
    return call;
}

static Value emit_id(Gen *gen, const Expr *call)
{
    bool of_process = call->builtin->data;
    if (!call->operands.count || !same(operand(call, 0)->text, "init"))
        return in_register(gen_task_id(gen, NULL, of_process), call->type);
    return in_register(
        ir_wrap(gen, ir_opn(gen, LLVMLShr, HELPER0(gen, get_current_pid_tgid), of_process ? 32 : 0),
                32, false),
        call->type);
}

static Value emit_process_id(Gen *gen, const Expr *call)
{
    return in_register(gen_task_id(gen, gen_word(gen, operand(call, 0)), true), call->type);
}

static Value emit_credential(Gen *gen, const Expr *call)
{
    return in_register(
        ir_wrap(gen, ir_opn(gen, LLVMLShr, HELPER0(gen, get_current_uid_gid), call->builtin->data),
                32, false),
        call->type);
}

static void emit_username(Gen *gen, Ref destination, const Expr *call)
{
    ir_store(gen, destination, 0, emit_credential(gen, call).ref);
}

// A namespace keeps its ids in a radix tree of 64 slots to a node. A slot that points to another
// node is marked in its low bits. Returns the `struct pid`, or 0.
static Ref find_pid(Gen *gen, Ref id)
{
    enum { SLOTS = 64, NODE_MARK = 2, MARK_MASK = 3, DEEPEST_TREE = 4 };
    Ref namespace = gen_own_pid_namespace(gen);
    Ref entry = ir_cell(
        gen, gen_kernel_member(gen, namespace, "struct pid_namespace", "idr.idr_rt.xa_head", 8));
    Ref rest = ir_cell(gen, id); // its bits that are yet to choose a slot

    Loop loop = ir_loop(gen, DEEPEST_TREE);
    Ref mark = ir_opn(gen, LLVMAnd, ir_load(gen, entry, 0), MARK_MASK);
    ir_goto_if(gen, ir_isn(gen, LLVMIntNE, mark, NODE_MARK), loop.done);
    Ref node = ir_opn(gen, LLVMSub, ir_load(gen, entry, 0), NODE_MARK);
    Ref shift =
        ir_opn(gen, LLVMAnd, gen_kernel_member(gen, node, "struct xa_node", "shift", 1), 63);
    Ref slot = ir_op(gen, LLVMLShr, ir_load(gen, rest, 0), shift);
    ir_goto_if(gen, ir_isn(gen, LLVMIntUGE, slot, SLOTS), loop.done);

    Ref moved = ir_op(gen, LLVMAdd, node, ir_opn(gen, LLVMShl, slot, 3));
    ir_store(gen, entry, 0, gen_kernel_member(gen, moved, "struct xa_node", "slots", 8));
    ir_store(gen, rest, 0,
             ir_op(gen, LLVMSub, ir_load(gen, rest, 0), ir_op(gen, LLVMShl, slot, shift)));
    ir_end_loop(gen, &loop);

    Ref astray = ir_op(gen, LLVMOr, ir_opn(gen, LLVMAnd, ir_load(gen, entry, 0), MARK_MASK),
                       ir_load(gen, rest, 0));
    return ir_choose(gen, ir_nonzero(gen, astray), word(gen, 0), ir_load(gen, entry, 0));
}

// The kernel's own bpf_task_from_pid looks only in the initial namespace.
static void copy_comm_of_id(Gen *gen, Ref destination, Ref id)
{
    gen_zero_bytes(gen, destination, COMM_SIZE);
    Ref pid = find_pid(gen, id);
    Block done = ir_if(gen, ir_nonzero(gen, pid));
    Ref link = gen_kernel_member(gen, pid, "struct pid", "tasks", 8);
    ir_goto_if(gen, ir_not(gen, link), done);

    int distance = kernel_offset(gen->system, "struct task_struct", "comm") -
                   kernel_offset(gen->system, "struct task_struct", "pid_links");
    HELPER(gen, probe_read_kernel_str, destination, word(gen, COMM_SIZE),
           ir_opn(gen, LLVMAdd, link, distance));
    ir_end(gen, done);
}

// The kernel pads the name with zeros, so two plain loads do the work of a helper.
static void copy_comm(Gen *gen, Ref destination, Ref task)
{
    int offset = kernel_offset(gen->system, "struct task_struct", "comm");
    for (int at = 0; at < COMM_SIZE; at += 8)
        ir_store(gen, destination, at, ir_load_shared(gen, ir_pointer(gen, task), offset + at, 8));
}

static void emit_comm(Gen *gen, Ref destination, const Expr *call)
{
    if (call->operands.count) {
        copy_comm_of_id(gen, destination, gen_word(gen, operand(call, 0)));
    } else if (gen->site->mechanism->trigger == TRIGGER_EVENT && kernel_btf(gen->system, NULL)) {
        copy_comm(gen, destination, HELPER0(gen, get_current_task_btf));
    } else {
        HELPER(gen, get_current_comm, destination, word(gen, COMM_SIZE));
    }
}

static Expr *check_curtask(Checker *checker, Expr *call)
{
    const Type *task = find_type(checker, "struct task_struct");
    return task ? with_type(call, type_pointer(checker->arena, task, SPACE_KERNEL))
                : fail(checker, call->span, "curtask needs the kernel's BTF");
}

static Value emit_is_traced(Gen *gen, const Expr *call)
{
    Ref task = gen_word(gen, operand(call, 0)), result = ir_cell(gen, word(gen, 0));
    Block done = ir_block(gen);
    gen_require_chosen(gen, task, done);
    ir_store(gen, result, 0, word(gen, 1));
    ir_end(gen, done);
    return in_register(ir_load(gen, result, 0), call->type);
}

static Expr *check_cpid(Checker *checker, Expr *call)
{
    if (!checker->workspace->invocation->has_child && !checker->dead)
        diag_warning(checker->diagnostics, call->span,
                     "there is no child process without -c, so cpid is 0");
    return call;
}

static Value emit_cpid(Gen *gen, const Expr *call)
{
    return in_slot(gen_state(gen, offsetof(State, child)), call->type);
}

static Expr *check_has_cpid(Checker *checker, Expr *call)
{
    return expr_constant(checker, &type_bool, checker->workspace->invocation->has_child,
                         call->span);
}

static Expr *check_ncpus(Checker *checker, Expr *call)
{
    return expr_constant(checker, &type_uint64, system_cpus(checker->system), call->span);
}

static const Type comm_type = {.kind = TY_STRING, .size = COMM_SIZE};
static const Type username_type = {.kind = TY_OPAQUE, .size = 8, .name = "username"};

#define OF_TASK BUILTIN_VALUE, NEED_TASK

static const Builtin rows[] = {
    {"pid", "pid or pid(init)", "The process id, in sonde's PID namespace or the initial one.",
     "?w", &type_uint32, OF_TASK, check_id, emit_id, .data = 1},
    {"tid", "tid or tid(init)", "The thread id, likewise.", "?w", &type_uint32, OF_TASK, check_id,
     emit_id},
    {"__process_id", "", "", "p", &type_uint32, BUILTIN_HIDDEN, .emit = emit_process_id},
    {"uid", "uid", "The user id.", "", &type_uint64, OF_TASK, .emit = emit_credential},
    {"gid", "gid", "The group id.", "", &type_uint64, OF_TASK, .emit = emit_credential, .data = 32},
    {"username", "username", "The user's name, for printing.", "", &username_type, OF_TASK,
     .emit_into = emit_username},
    {"comm", "comm or comm(pid)", "The name of this thread, or of another process.", "?i",
     &comm_type, OF_TASK, .emit_into = emit_comm},
    {"curtask", "curtask", "The current `struct task_struct *`.", "", NULL, BUILTIN_TYPED | OF_TASK,
     check_curtask, emit_helper, .data = BPF_FUNC_get_current_task},
    {"is_traced", "is_traced(task)",
     "Whether `-p`, `--follow` and `--cgroup` keep this task. They do not filter a clause that "
     "asks.",
     "p", &type_bool, 0, NEED_EVERY_TASK, .emit = emit_is_traced},
    {"cgroup", "cgroup", "The id of the task's version 2 cgroup.", "", &type_uint64, OF_TASK,
     .emit = emit_helper, .data = BPF_FUNC_get_current_cgroup_id},
    {"cpu", "cpu", "The number of this CPU.", "", &type_uint32, OF_TASK, .emit = emit_helper,
     .data = BPF_FUNC_get_smp_processor_id},
    {"numaid", "numaid", "The number of this CPU's NUMA node.", "", &type_uint32, OF_TASK,
     .emit = emit_helper, .data = BPF_FUNC_get_numa_node_id},
    {"ncpus", "ncpus", "The number of possible CPUs.", "", .flags = BUILTIN_VALUE,
     .check = check_ncpus},
    {"cpid", "cpid", "The process id of the `-c` command.", "", &type_uint32, BUILTIN_VALUE, 0,
     check_cpid, emit_cpid},
    {"has_cpid", "has_cpid", "Whether there is a `-c` command.", "", .flags = BUILTIN_VALUE,
     .check = check_has_cpid},
    {"rand", "rand", "A pseudo-random 32-bit number.", "", &type_uint32, BUILTIN_VALUE,
     .emit = emit_helper, .data = BPF_FUNC_get_prandom_u32},
};

FAMILY(task, "The task and the CPU", rows);
