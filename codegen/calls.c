// What a return probe keeps from a function's entry: the time, and the arguments that it uses.
//
// They wait in a table, under a key that the entry and the return can both work out and that no
// other pending call has. A call that never returns, because of an exception say, leaves its record
// behind until a later call in the same place replaces it.
#include "codegen/gen.h"
#include "system/btf.h"

enum {
    RECENT_CALLS = 1 << 15, // in a table that evicts the oldest
    DEEP_CALLS = 1 << 18, // before that one, for user programs, which recurse as deep as they like
    MOST_DIVERTED = 64,   // MAX_URETPROBE_DEPTH
    GO_STACK_TOP = 8,     // g.stack.hi
};

typedef struct {
    uint64_t thread, frame, site;
} CallKey;

// The saved arguments follow it.
typedef struct {
    uint64_t start_time, is_jumping;
} CallRecord;

Ref gen_has_role(Gen *gen, unsigned roles)
{
    unsigned everywhere = roles, anywhere = 0;
    EACH (site, gen->instance->sites) {
        EACH (point, (*site)->points) {
            if (point->roles & gen->roles) {
                everywhere = point->roles & roles ? everywhere : 0;
                anywhere |= point->roles & roles;
            }
        }
    }
    if (everywhere || !anywhere)
        return ir_bool(gen, anywhere);

    Ref cookie = HELPER(gen, get_attach_cookie, gen->frame->context);
    return ir_nonzero(gen, ir_opn(gen, LLVMAnd, cookie, (uint64_t)roles << COOKIE_ROLES_SHIFT));
}

Ref gen_is_before_return(Gen *gen)
{
    if (!gen->site->mechanism->has_points || gen->roles != RETURNING_ROLES)
        return NULL;
    return gen_has_role(gen, ROLE_RETURNS);
}

// Both kfuncs gained a parameter in Linux 7.0.
Ref gen_session_call(Gen *gen, const char *name)
{
    const Type *prototype = btf_function(kernel_btf(gen->system, NULL), name);
    size_t count = prototype ? prototype->fields.count : 0;
    return ir_call(gen, ir_function(gen, name, count), count, &(Ref){gen->frame->context});
}

// The one word that a session link carries from an entry to its return.
static Ref session_word(Gen *gen)
{
    Ref address = ir_pointer(gen, gen_session_call(gen, "bpf_session_cookie"));
    ir_goto_if(gen, ir_not(gen, address), gen->frame->leave);
    return address;
}

static bool needs_no_table(const Gen *gen)
{
    return gen->site->mechanism->is_session && !gen->instance->saved.count;
}

static size_t record_size(const Gen *gen)
{
    size_t size = sizeof(CallRecord);
    EACH (parameter, gen->instance->saved)
        size += type_slot_size((*parameter)->type);
    return size;
}

static Ref calls_table(Gen *gen, bool is_deep)
{
    Storage table = {
        .name = arena_printf(gen->arena, "%s_%zu", is_deep ? "deep_calls" : "calls",
                             gen->program->units.count),
        .type = is_deep ? BPF_MAP_TYPE_HASH : BPF_MAP_TYPE_LRU_HASH,
        .key_size = sizeof(CallKey),
        .value_size = record_size(gen),
        .entries = is_deep ? DEEP_CALLS : RECENT_CALLS,
        .flags = is_deep ? BPF_F_NO_PREALLOC : 0,
    };
    return storage_map(gen, gen_shared_storage(gen, table));
}

static bool has_deep_table(const Gen *gen)
{
    return gen->site->mechanism->has_points;
}

// The stack pointer as it was at the entry, which tells apart the calls of one thread.
static Ref call_frame(Gen *gen, bool at_return)
{
    const Arch *arch = gen->system->arch;
    const Mechanism *mechanism = gen->site->mechanism;
    if (!mechanism->has_registers)
        return ir_as_number(gen, gen->frame->context);

    // Linux 6.17 and early 6.18 give a return program a stack pointer that is not the function's.
    if (mechanism->is_session && at_return)
        return ir_load(gen, session_word(gen), 0);

    Ref frame = gen_context_word(gen, arch->stack_pointer, 8);
    if (mechanism->is_session)
        ir_store(gen, session_word(gen), 0, frame);
    if (!at_return)
        return frame;

    Ref popped = ir_opn(gen, LLVMSub, frame, arch->return_address_size);
    return mechanism->has_points ? ir_choose(gen, gen_is_before_return(gen), frame, popped)
                                 : popped;
}

static Ref call_key(Gen *gen, bool at_return)
{
    Ref thread = HELPER0(gen, get_current_pid_tgid), frame = call_frame(gen, at_return);
    Ref site = gen_cookie(gen);

    // A goroutine changes threads and its stack moves, but its depth in that stack stays.
    if (gen->site->is_go) {
        Ref goroutine = gen_context_word(gen, gen->system->arch->goroutine, 8);
        Ref top =
            gen_peek(gen, ir_opn(gen, LLVMAdd, goroutine, GO_STACK_TOP), 8, SPACE_USER, NOWHERE);
        Ref depth = ir_wrap(gen, ir_op(gen, LLVMSub, top, frame), 32, false);
        thread = ir_op(gen, LLVMOr, ir_opn(gen, LLVMAnd, thread, ~0ULL << 32), depth);
        frame = goroutine;
    }

    Ref key = gen_bytes(gen, sizeof(CallKey));
    ir_store(gen, key, offsetof(CallKey, thread), thread);
    ir_store(gen, key, offsetof(CallKey, frame), frame);
    ir_store(gen, key, offsetof(CallKey, site), site);
    return key;
}

static Ref find_call(Gen *gen, Ref key)
{
    Ref found = ir_cell(gen, word(gen, 0));
    if (has_deep_table(gen))
        ir_store(gen, found, 0, HELPER(gen, map_lookup_elem, calls_table(gen, true), key));

    Block done = ir_if(gen, ir_not(gen, ir_load(gen, found, 0)));
    ir_store(gen, found, 0, HELPER(gen, map_lookup_elem, calls_table(gen, false), key));
    ir_end(gen, done);
    return ir_pointer(gen, ir_load(gen, found, 0));
}

static void forget_call(Gen *gen, Ref key)
{
    Block done = ir_block(gen);
    if (has_deep_table(gen))
        ir_goto_if(gen, ir_not(gen, HELPER(gen, map_delete_elem, calls_table(gen, true), key)),
                   done);
    HELPER(gen, map_delete_elem, calls_table(gen, false), key);
    ir_end(gen, done);
}

static void record_call(Gen *gen, Ref key)
{
    Ref record = gen_bytes(gen, record_size(gen));
    size_t offset = sizeof(CallRecord);
    EACH (parameter, gen->instance->saved) {
        value_store(gen, ir_at(gen, record, offset), gen_locate(gen, *parameter, NOWHERE), NOWHERE);
        offset += type_slot_size((*parameter)->type);
    }
    ir_store(gen, record, offsetof(CallRecord, is_jumping), word(gen, false));
    ir_store(gen, record, offsetof(CallRecord, start_time), HELPER0(gen, ktime_get_ns));

    Block done = ir_block(gen);
    if (has_deep_table(gen)) {
        Ref deep = calls_table(gen, true);
        Ref error = HELPER(gen, map_update_elem, deep, key, record, word(gen, BPF_ANY));
        ir_goto_if(gen, ir_not(gen, error), done);
        HELPER(gen, map_delete_elem, deep, key); // an abandoned call must not stand in for this one
    }
    HELPER(gen, map_update_elem, calls_table(gen, false), key, record, word(gen, BPF_ANY));
    ir_end(gen, done);
}

// Goes to `continued` if a call has jumped here. Any other that had this frame was abandoned.
static void arrive(Gen *gen, Ref key, Block continued)
{
    Block done = ir_if(gen, gen_has_role(gen, ROLE_ARRIVES));
    Ref call = find_call(gen, key);
    ir_goto_if(gen, ir_not(gen, call), done);

    Ref has_jumped = ir_nonzero(gen, ir_load(gen, call, offsetof(CallRecord, is_jumping)));
    ir_goto_if(gen, has_jumped, continued);
    forget_call(gen, key);
    ir_end(gen, done);
}

// The kernel says nothing when it has replaced too many return addresses to replace another.
static void count_if_too_deep(Gen *gen)
{
    Block done = ir_if(gen, gen_has_role(gen, ROLE_DIVERTS));
    Ref task = HELPER0(gen, get_current_task);
    Ref state = gen_kernel_member(gen, task, "struct task_struct", "utask", 8);
    Ref depth = gen_kernel_member(gen, state, "struct uprobe_task", "depth", 4);
    gen_count_if(gen, ir_isn(gen, LLVMIntUGE, depth, MOST_DIVERTED),
                 (Counter){
                     .kind = "missed_return",
                     .subject = gen->site->probe,
                     .message = "a return was not seen, because 64 tail calls through pointers "
                                "were already pending",
                     .span = gen->site->span,
                 });
    ir_end(gen, done);
}

// system/exits.h explains the roles.
static void track_call(Gen *gen, Ref key)
{
    Block entered = ir_block(gen);
    arrive(gen, key, entered);
    ir_goto_if(gen, ir_not(gen, gen_has_role(gen, ROLE_ENTERS)), entered);
    record_call(gen, key);
    ir_end(gen, entered);

    unsigned onward = ROLE_JUMPS | ROLE_STAYS | ROLE_ARRIVES | ROLE_DIVERTS;
    ir_goto_if(gen, ir_not(gen, gen_has_role(gen, onward)), gen->frame->leave);
    Ref call = find_call(gen, key);
    ir_goto_if(gen, ir_not(gen, call), gen->frame->leave);
    ir_store(gen, call, offsetof(CallRecord, is_jumping), gen_has_role(gen, ROLE_JUMPS));
    if (gen_has_role(gen, ROLE_DIVERTS) != ir_bool(gen, false))
        count_if_too_deep(gen);
}

void gen_save_entry(Gen *gen)
{
    if (needs_no_table(gen))
        ir_store(gen, session_word(gen), 0, HELPER0(gen, ktime_get_ns));
    else if (gen->site->mechanism->has_points)
        track_call(gen, call_key(gen, false));
    else
        record_call(gen, call_key(gen, false));
}

static void set_duration(Gen *gen, Ref start_time)
{
    Ref duration = ir_op(gen, LLVMSub, HELPER0(gen, ktime_get_ns), start_time);
    ir_store(gen, home_address(gen, gen->duration), 0, duration);
}

void gen_restore_entry(Gen *gen)
{
    if (needs_no_table(gen)) {
        set_duration(gen, ir_load(gen, session_word(gen), 0));
        return;
    }

    Ref key = call_key(gen, true), call = find_call(gen, key);
    Block found = ir_if(gen, ir_not(gen, call));
    ir_goto_if(gen, gen_has_role(gen, ROLE_SHARED), gen->frame->leave); // some other function's
    gen_count(gen, (Counter){
                       .kind = "missed_entry",
                       .subject = gen->site->probe,
                       .message = "a return was skipped because its entry had not been seen",
                       .span = gen->site->span,
                   });
    ir_goto(gen, gen->frame->leave);
    ir_end(gen, found);

    set_duration(gen, ir_load(gen, call, offsetof(CallRecord, start_time)));
    size_t offset = sizeof(CallRecord);
    for (size_t i = 0; i < gen->instance->saved.count; i++) {
        const Type *type = gen->instance->saved.at[i]->type;
        gen_copy(gen, home_address(gen, gen->saved[i]), ir_at(gen, call, offset), type);
        offset += type_slot_size(type);
    }
    forget_call(gen, key);
}
