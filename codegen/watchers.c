// Watchers: small programs of sonde's own, which keep track of what clauses cannot find out for
// themselves. A session attaches each once, before any clause, and they run whether or not the
// probes are live. What they know is in storages that all of the session's programs share.
#include <sys/mman.h>
#include <unistd.h>

#include "codegen/gen.h"
#include "probes/attach.h"
#include "system/btf.h"

enum { PROCESSES_WITH_EPOCHS = 1 << 14, ENDED_EPOCHS = 1 << 12 };

// By process: the key is its stacks' header, without an epoch.
typedef struct {
    uint64_t epoch;
    uint64_t most_pages; // of code, that a stack of this epoch has seen mapped
    uint64_t has_shrunk;
} CodeEpoch;

typedef void EmitWatcher(Gen *gen);

// `tracepoint` is NULL for a watcher that sonde runs itself, once.
static void add_watcher(Gen *gen, const char *name, const char *tracepoint, EmitWatcher *emit)
{
    if (LLVMGetNamedFunction(gen->module, name))
        return;

    Site *site = NEW(gen->arena, Site, .mechanism = &watcher_mechanism, .probe = name,
                     .function = tracepoint, .is_exact = true, .span = gen->site->span);
    Unit unit = {.function = name,
                 .mechanism = site->mechanism,
                 .span = site->span,
                 .run_counter = NO_STORAGE};
    PUSH(gen->arena, unit.sites, site);
    PUSH(gen->arena, gen->program->watchers, unit);

    const Site *clause_site = gen->site;
    const Variable *fault = gen->fault;
    gen->site = site;
    gen->fault = NULL;

    Frame frame;
    frame_begin(gen, &frame, name, 1);
    frame.context = frame_parameter(gen, 0);
    emit(gen);
    ir_end(gen, frame.leave);
    frame_end(gen, &frame, word(gen, 0));

    gen->site = clause_site;
    gen->fault = fault;
}

static Ref session_memory(Gen *gen, const char *name, size_t size)
{
    Storage memory = {.name = name,
                      .type = BPF_MAP_TYPE_ARRAY,
                      .key_size = 4,
                      .value_size = size,
                      .entries = 1,
                      .flags = BPF_F_MMAPABLE,
                      .is_of_session = true};
    return storage_data(gen, gen_shared_storage(gen, memory));
}

static Ref machine_word(Gen *gen, size_t offset)
{
    return ir_at(gen, session_memory(gen, MACHINE_STORAGE, sizeof(MachineState)), offset);
}

// The word of --follow's set that has the process's bit, and in `*bit` that bit.
static Ref followed_word(Gen *gen, Ref task, Ref *bit)
{
    Ref id = ir_opn(gen, LLVMAnd, gen_task_id(gen, task, true), MOST_PROCESS_IDS - 1);
    *bit = ir_op(gen, LLVMShl, word(gen, 1), ir_opn(gen, LLVMAnd, id, 63));

    Ref set = session_memory(gen, FOLLOWED_STORAGE, MOST_PROCESS_IDS / 8);
    Ref index = ir_bounded(gen, ir_opn(gen, LLVMLShr, id, 6), MOST_PROCESS_IDS / 64 - 1);
    return ir_index(gen, set, ir_opn(gen, LLVMShl, index, 3));
}

static Ref is_in_followed(Gen *gen, Ref task)
{
    Ref bit, place = followed_word(gen, task, &bit);
    return ir_nonzero(gen, ir_op(gen, LLVMAnd, ir_load_shared(gen, place, 0, 8), bit));
}

// Each new process has its bit written, so that one that was left by an earlier owner of the id
// does no harm.
static void watch_forks(Gen *gen)
{
    Ref is_followed = is_in_followed(gen, NULL);
    Ref bit, place = followed_word(gen, gen_context_word(gen, 8, 8), &bit);

    Block after = ir_if(gen, is_followed);
    ir_atomic(gen, LLVMAtomicRMWBinOpOr, place, bit);
    after = ir_else(gen, after);
    ir_atomic(gen, LLVMAtomicRMWBinOpAnd, place, ir_opn(gen, LLVMXor, bit, -1));
    ir_end(gen, after);
}

Ref gen_is_followed(Gen *gen, Ref task)
{
    add_watcher(gen, "sonde_forks", "sched_process_fork", watch_forks);
    return is_in_followed(gen, task);
}

static void note_own_namespace(Gen *gen)
{
    Ref task = HELPER0(gen, get_current_task);
    Ref pid = gen_kernel_member(gen, task, "struct task_struct", "thread_pid", 8);
    Ref number = gen_pid_number(gen, pid, gen_kernel_member(gen, pid, "struct pid", "level", 4));
    ir_store(gen, machine_word(gen, offsetof(MachineState, pid_namespace)), 0,
             gen_kernel_member(gen, number, "struct upid", "ns", 8));
}

Ref gen_own_pid_namespace(Gen *gen)
{
    add_watcher(gen, "sonde_namespace", NULL, note_own_namespace);
    return ir_load(gen, machine_word(gen, offsetof(MachineState, pid_namespace)), 0);
}

static void watch_module_frees(Gen *gen)
{
    ir_store_shared(gen, machine_word(gen, offsetof(MachineState, module_was_freed)), 0,
                    word(gen, 1));
}

static void watch_module_loads(Gen *gen)
{
    Ref was_freed =
        ir_atomic(gen, LLVMAtomicRMWBinOpXchg,
                  machine_word(gen, offsetof(MachineState, module_was_freed)), word(gen, 0));
    ir_atomic(gen, LLVMAtomicRMWBinOpAdd, machine_word(gen, offsetof(MachineState, module_epoch)),
              was_freed);
    ir_atomic(gen, LLVMAtomicRMWBinOpAdd, machine_word(gen, offsetof(MachineState, module_loads)),
              word(gen, 1));
}

void gen_kernel_header(Gen *gen, Ref header)
{
    gen_zero_bytes(gen, header, sizeof(StackHeader));
    if (access("/proc/modules", F_OK))
        return;

    add_watcher(gen, "sonde_unloads", "module_free", watch_module_frees);
    add_watcher(gen, "sonde_loads", "module_load", watch_module_loads);
    Ref epoch = ir_load_shared(gen, machine_word(gen, offsetof(MachineState, module_epoch)), 0, 8);
    ir_store(gen, header, offsetof(StackHeader, image), ir_opn(gen, LLVMShl, epoch, EPOCH_SHIFT));
}

static Ref epoch_table(Gen *gen, const char *name, size_t value_size, size_t entries)
{
    Storage table = {.name = name,
                     .type = BPF_MAP_TYPE_LRU_HASH,
                     .key_size = sizeof(StackHeader),
                     .value_size = value_size,
                     .entries = entries,
                     .is_of_session = true};
    return storage_map(gen, gen_shared_storage(gen, table));
}

static Ref code_epochs(Gen *gen)
{
    return epoch_table(gen, "code_epochs", sizeof(CodeEpoch), PROCESSES_WITH_EPOCHS);
}

static Ref current_memory(Gen *gen)
{
    return gen_kernel_member(gen, HELPER0(gen, get_current_task), "struct task_struct", "mm", 8);
}

// The end of the program's code identifies it across exec, and when a process id is used again.
static void put_owner(Gen *gen, Ref header, Ref memory)
{
    ir_store(gen, header, 0, ir_opn(gen, LLVMShl, gen_task_id(gen, NULL, true), 32));
    ir_store(gen, header, offsetof(StackHeader, image),
             gen_kernel_member(gen, memory, "struct mm_struct", "end_code", 8));
}

static void put_epoch(Gen *gen, Ref header, Ref state)
{
    Ref epoch = ir_opn(gen, LLVMShl, ir_load(gen, state, offsetof(CodeEpoch, epoch)), EPOCH_SHIFT);
    Ref image = ir_load(gen, header, offsetof(StackHeader, image));
    ir_store(gen, header, offsetof(StackHeader, image), ir_op(gen, LLVMOr, image, epoch));
}

// The kernel has no event for unmapping code. But before it finds a place for the next file, the
// process is seen to have less code than it had.
static void watch_mappings(Gen *gen)
{
    const Arch *arch = gen->system->arch;
    Block leave = gen->frame->leave;
    Ref memory = current_memory(gen), header = ir_cells(gen, sizeof(StackHeader) / 8);
    put_owner(gen, header, memory);
    Ref state = ir_pointer(gen, HELPER(gen, map_lookup_elem, code_epochs(gen), header));
    ir_goto_if(gen, ir_not(gen, state), leave);

    Ref pages = gen_kernel_member(gen, memory, "struct mm_struct", "exec_vm", 8);
    Ref is_less =
        ir_is(gen, LLVMIntULT, pages, ir_load(gen, state, offsetof(CodeEpoch, most_pages)));
    Ref has_shrunk = ir_op(gen, LLVMOr, ir_load(gen, state, offsetof(CodeEpoch, has_shrunk)),
                           ir_word(gen, is_less));
    ir_store(gen, state, offsetof(CodeEpoch, has_shrunk), has_shrunk);
    ir_goto_if(gen, ir_not(gen, has_shrunk), leave);

    Ref registers = ir_pointer(gen, HELPER(gen, task_pt_regs, HELPER0(gen, get_current_task_btf)));
    Ref flags = ir_load_shared(gen, registers, arch->syscall_arguments[3], 8);
    ir_goto_if(gen, ir_nonzero(gen, ir_opn(gen, LLVMAnd, flags, MAP_ANONYMOUS)), leave);

    put_epoch(gen, header, state);
    HELPER(gen, map_update_elem, epoch_table(gen, EPOCH_ENDS_STORAGE, 8, ENDED_EPOCHS), header,
           ir_cell(gen, HELPER0(gen, ktime_get_ns)), word(gen, BPF_ANY));
    ir_atomic(gen, LLVMAtomicRMWBinOpAdd, ir_at(gen, state, offsetof(CodeEpoch, epoch)),
              word(gen, 1));
    ir_store(gen, state, offsetof(CodeEpoch, most_pages), word(gen, 0));
    ir_store(gen, state, offsetof(CodeEpoch, has_shrunk), word(gen, 0));
}

Ref gen_user_header(Gen *gen, Ref header)
{
    add_watcher(gen, "sonde_mappings", "vm_unmapped_area", watch_mappings);

    Ref memory = current_memory(gen);
    gen_zero_bytes(gen, header, sizeof(StackHeader));
    Block done = ir_if(gen, ir_nonzero(gen, memory));
    put_owner(gen, header, memory);

    Ref found = ir_cell(gen, HELPER(gen, map_lookup_elem, code_epochs(gen), header));
    Block known = ir_if(gen, ir_not(gen, ir_load(gen, found, 0)));
    HELPER(gen, map_update_elem, code_epochs(gen), header, gen_zeros(gen, sizeof(CodeEpoch)),
           word(gen, BPF_NOEXIST));
    ir_store(gen, found, 0, HELPER(gen, map_lookup_elem, code_epochs(gen), header));
    ir_goto_if(gen, ir_not(gen, ir_load(gen, found, 0)), done);
    ir_end(gen, known);

    Ref state = ir_pointer(gen, ir_load(gen, found, 0));
    put_epoch(gen, header, state);
    Ref pages = gen_kernel_member(gen, memory, "struct mm_struct", "exec_vm", 8);
    ir_goto_if(gen,
               ir_is(gen, LLVMIntULE, pages, ir_load(gen, state, offsetof(CodeEpoch, most_pages))),
               done);
    ir_store(gen, state, offsetof(CodeEpoch, most_pages), pages);
    ir_end(gen, done);
    return memory;
}
