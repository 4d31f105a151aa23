// The code generator's state and parts. Builtins use these to emit their calls.
#pragma once

#include <llvm-c/Core.h>

#include "codegen/codegen.h"

typedef LLVMValueRef Ref;
typedef LLVMBasicBlockRef Block;

typedef enum {
    IN_REGISTER, // `ref` is the value, extended to 64 bits
    IN_SLOT,     // `ref` points to the program's own memory
    IN_STRUCT,   // the same, inside a C struct or array, where nothing is padded
    IN_TRACED,   // `ref` is an address in the kernel or the traced process
} Place;

// A value that is loaded only when it is needed.
struct Value {
    Ref ref;
    const Type *type;
    Place place;
    Space space;
    uint8_t bit_offset, bit_width;
    const Span *pointer; // that an IN_TRACED value was reached through, if the script shows one
};

// Memory that lasts for one run of the program. Loop bodies can reach it unless it has a `local`.
typedef struct {
    Ref local;
    size_t offset; // in the scratch space
} Home;

// One BPF function: a program, a loop body or a map's helper.
typedef struct Frame {
    struct Frame *outer;
    int depth;
    Ref function, context, scratch, stack;
    Ref landing;     // a word for helpers to read into
    Ref environment; // what its loop bodies are passed
    Ref request;     // for a table
    bool request_is_cleared, is_on_rare_path;
    Block locals, setup, leave, resume;
    Block last_iteration; // ends the loop; in a program, leaves without touching the scratch space
    size_t stack_used, stack_size;
} Frame;

struct Gen {
    Arena *arena;
    System *system;
    const Script *script;
    const GenOptions *options;
    Program *program;
    Diagnostics *diagnostics;

    LLVMContextRef llvm;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMTypeRef word, pointer;
    Table shared; // storages and counters that are made once
    VEC(Heap) heaps;
    size_t functions, record_bytes, inlined_updates, tally_functions;

    Instance *instance;
    const Site *site; // the first, which stands for all
    unsigned roles;   // of the points at which the program in hand runs
    Frame *frame;
    size_t scratch_used, scratch_size;
    int scratch_storage, repeats;
    bool has_inline_loops;
    bool has_many_branches; // the clause in hand
    Block counted_block;
    size_t block_statements;
    Home *cookie, *result, *returning, *duration, **saved, **views;
    const Variable *fault; // is set when a read fails
};

// ir.c: every integer is a 64-bit word, and a condition is one bit.
Ref word(Gen *gen, uint64_t number);
Ref ir_bool(Gen *gen, bool value);
Ref ir_op(Gen *gen, LLVMOpcode op, Ref a, Ref b);
Ref ir_opn(Gen *gen, LLVMOpcode op, Ref a, uint64_t b);
Ref ir_is(Gen *gen, LLVMIntPredicate relation, Ref a, Ref b);
Ref ir_isn(Gen *gen, LLVMIntPredicate relation, Ref a, uint64_t b);
Ref ir_nonzero(Gen *gen, Ref value);
Ref ir_not(Gen *gen, Ref condition);
Ref ir_choose(Gen *gen, Ref condition, Ref then, Ref otherwise);
// Of a condition, a narrower integer or a pointer.
Ref ir_word(Gen *gen, Ref value);
Ref ir_pointer(Gen *gen, Ref address);
Ref ir_wrap(Gen *gen, Ref value, size_t bits, bool is_signed);
Ref ir_at(Gen *gen, Ref pointer, size_t offset);
Ref ir_index(Gen *gen, Ref pointer, Ref offset);
Ref ir_load(Gen *gen, Ref pointer, size_t offset);
Ref ir_load_sized(Gen *gen, Ref pointer, size_t offset, size_t size);
// For memory that others write, and for the context, whose loads must stay as they are.
Ref ir_load_shared(Gen *gen, Ref pointer, size_t offset, size_t size);
void ir_store(Gen *gen, Ref pointer, size_t offset, Ref value);
void ir_store_sized(Gen *gen, Ref pointer, size_t offset, Ref value, size_t size);
void ir_store_shared(Gen *gen, Ref pointer, size_t offset, Ref value);
Ref ir_atomic(Gen *gen, LLVMAtomicRMWBinOp op, Ref pointer, Ref value);
// Returns whether it swapped.
Ref ir_swap_if(Gen *gen, Ref pointer, Ref expected, Ref value);
// min(value, most), unsigned, in a form that the verifier can see.
Ref ir_bounded(Gen *gen, Ref value, uint64_t most);
// Makes the verifier forget that a value is a pointer, so that any arithmetic is allowed on it.
Ref ir_as_number(Gen *gen, Ref value);
Ref ir_intrinsic(Gen *gen, const char *name, Ref value);
Ref ir_symbol(Gen *gen, const char *name);
Ref ir_call(Gen *gen, Ref callee, size_t count, Ref *arguments);
Ref ir_helper(Gen *gen, enum bpf_func_id helper, size_t count, Ref *arguments);
// A call that is in the code, but that the verifier can see is never made.
void ir_dead_helper(Gen *gen, enum bpf_func_id helper);
Ref ir_function(Gen *gen, const char *name, size_t parameters);
Ref ir_cell(Gen *gen, Ref initial);
// Words on the stack, side by side.
Ref ir_cells(Gen *gen, size_t count);
Block ir_block(Gen *gen);
void ir_enter(Gen *gen, Block block);
// These leave the builder in a new block.
void ir_return(Gen *gen, Ref value);
void ir_return_if(Gen *gen, Ref condition, Ref value);
void ir_goto(Gen *gen, Block target);
void ir_goto_if(Gen *gen, Ref condition, Block target);
// ir_if returns the block after the branch, which ir_end enters.
Block ir_if(Gen *gen, Ref condition);
// The same, with the branch's code out of line.
Block ir_if_unlikely(Gen *gen, Ref condition);
Block ir_else(Gen *gen, Block after_then);
void ir_end(Gen *gen, Block after);

// A loop that the verifier walks to its end, so the count must be small.
typedef struct {
    Block head, done;
    Ref index, counter;
} Loop;

Loop ir_loop(Gen *gen, uint64_t count);
void ir_end_loop(Gen *gen, const Loop *loop);

#define REFS(...) \
    sizeof((Ref[]){__VA_ARGS__}) / sizeof(Ref), (Ref[]) \
    { \
        __VA_ARGS__ \
    }
#define CALL(gen, callee, ...) ir_call(gen, callee, REFS(__VA_ARGS__))
#define HELPER(gen, name, ...) ir_helper(gen, BPF_FUNC_##name, REFS(__VA_ARGS__))
#define HELPER0(gen, name) ir_helper(gen, BPF_FUNC_##name, 0, NULL)

// frames.c
// The scratch space begins with a word that claims it, and a request for a table.
enum { SCRATCH_REQUEST = 8, SCRATCH_START = SCRATCH_REQUEST + sizeof(TableRequest) };

void frame_begin(Gen *gen, Frame *frame, const char *name, size_t parameters);
void frame_end(Gen *gen, Frame *frame, Ref result);
Ref frame_parameter(Gen *gen, unsigned index);
Ref gen_scratch(Gen *gen);
Ref gen_cpu(Gen *gen);
// Memory that lasts to the end of the statement.
Ref gen_bytes(Gen *gen, size_t size);
Ref gen_temporary(Gen *gen, const Type *type);
Home *gen_home(Gen *gen, size_t size, bool may_be_local);
Ref home_address(Gen *gen, const Home *home);
Ref variable_address(Gen *gen, const Variable *variable);
void gen_release_scratch(Gen *gen);
bool turns_preemption_off(Gen *gen);
void gen_keep_own_stack(Gen *gen);

// manifest.c
int gen_storage(Gen *gen, Storage storage);
// Made once for each name.
int gen_shared_storage(Gen *gen, Storage storage);
Ref storage_map(Gen *gen, int storage);
Ref storage_data(Gen *gen, int storage);
Ref gen_state(Gen *gen, size_t offset);
Ref gen_constant_data(Gen *gen, const char *name, const void *bytes, size_t size);
Ref gen_zeros(Gen *gen, size_t size);
Ref gen_names(Gen *gen);
Ref gen_name(Gen *gen, const char *text);
int gen_counter(Gen *gen, Counter counter);
void gen_count(Gen *gen, Counter counter);
void gen_count_if(Gen *gen, Ref condition, Counter counter);
void finish_manifest(Gen *gen);

// memory.c
static inline Value in_register(Ref ref, const Type *type)
{
    return (Value){.ref = ref, .type = type};
}

static inline Value in_slot(Ref ref, const Type *type)
{
    return (Value){.ref = ref, .type = type, .place = IN_SLOT};
}

#define NO_VALUE ((Value){.type = &type_void})

Ref value_load(Gen *gen, Value value, Span span);
// A pointer to the value in the program's own memory, padded as a slot is.
Ref value_slot(Gen *gen, Value value, Span span);
void value_store(Gen *gen, Ref destination, Value value, Span span);
Ref value_address(Gen *gen, Value value, Span span);
Ref gen_peek(Gen *gen, Ref address, size_t size, Space space, Span span);
void gen_read(Gen *gen, Ref destination, Ref size, Ref address, Space space, Span span);
// Reads at most `limit` bytes, with the NUL, into a string of `size`. Returns the helper's result.
Ref gen_read_string(Gen *gen, Ref destination, size_t size, Ref limit, Ref address, Space space,
                    Span span);
void gen_copy_bytes(Gen *gen, Ref destination, Ref source, size_t size);
void gen_zero_bytes(Gen *gen, Ref destination, size_t size);
// Returns how many bytes it used.
Ref gen_copy(Gen *gen, Ref destination, Ref source, const Type *type);
void gen_zero(Gen *gen, Ref destination, const Type *type);
// A member of a kernel struct, such as ("struct task_struct", "mm").
Ref gen_kernel_member(Gen *gen, Ref address, const char *type, const char *path, size_t size);

// convert.c
void gen_convert_into(Gen *gen, Ref destination, Value value, const Type *type, Span span);
Value gen_convert(Gen *gen, Value value, const Type *type, Span span);

// compare.c
// A string or a name, as a string in the program's own memory.
Value gen_text(Gen *gen, const Expr *expr);
Ref gen_equal(Gen *gen, const Expr *left, const Expr *right);
// In their first `count` bytes, unless that is NULL.
Ref gen_texts_differ(Gen *gen, const Expr *left, const Expr *right, const Expr *count);
// Writes a 128-bit digest of the part of a value that is in use.
void gen_digest(Gen *gen, Ref destination, Ref value, const Type *type);

// expressions.c
Value gen_expr(Gen *gen, const Expr *expr);
Ref gen_word(Gen *gen, const Expr *expr);
Ref gen_slot(Gen *gen, const Expr *expr);
void gen_into(Gen *gen, Ref destination, const Expr *expr);
Ref gen_arithmetic(Gen *gen, const Expr *expr, Ref left, Ref right);
// A pointer, or the address of a struct, whose type the verifier knows; or NULL.
Ref gen_typed_pointer(Gen *gen, const Expr *expr);

// statements.c
size_t count_branches(const Expr *expr);
void gen_statement(Gen *gen, const Expr *expr);
Value gen_control(Gen *gen, const Expr *expr);
void gen_return(Gen *gen);

// loops.c
void gen_loop(Gen *gen, const Expr *loop);
void gen_repeat(Gen *gen, uint64_t times, const Expr *body);
// Runs statements once, in a function of their own.
void gen_apart(Gen *gen, Expr *const *statements, size_t count);

// An entry that is held. Whoever visits it releases it, after which the key is not to be read.
typedef struct {
    Ref place, key;
} Visited;

typedef void Visit(Gen *gen, const Visited *entry, const void *data);
// Visits the entries of one generation. `visit` runs in a function of its own.
void gen_each_entry(Gen *gen, const Map *map, Ref generation, Visit *visit, const void *data);

// prologue.c
Value gen_parameter(Gen *gen, const Parameter *parameter, Span span);
// One word of the context, with its type as the verifier sees it.
Ref gen_context_word(Gen *gen, size_t offset, size_t size);
// The same as gen_parameter, but from where it is now, even if that is the function's entry.
Value gen_locate(Gen *gen, const Parameter *parameter, Span span);
// A return probe may run just before the return instruction, but scripts see the registers as they
// are after it. `value` is what the register at `offset` holds now.
Ref gen_as_after_return(Gen *gen, size_t offset, Ref value);
void gen_fetches(Gen *gen);

// calls.c
// Whether the point that fired has any of these roles.
Ref gen_has_role(Gen *gen, unsigned roles);
// Whether the return instruction is yet to run; NULL in a probe where that is never so.
Ref gen_is_before_return(Gen *gen);
Ref gen_session_call(Gen *gen, const char *name);
void gen_save_entry(Gen *gen);
void gen_restore_entry(Gen *gen);

// watchers.c
// Whether --follow keeps the task, which is NULL for the current one.
Ref gen_is_followed(Gen *gen, Ref task);
// The kernel's struct for sonde's PID namespace.
Ref gen_own_pid_namespace(Gen *gen);
// These write the StackHeader that says whose addresses follow it. The second returns the task's
// `mm`.
void gen_kernel_header(Gen *gen, Ref header);
Ref gen_user_header(Gen *gen, Ref header);

// filters.c
Ref gen_cookie(Gen *gen);
// The number of the site's `func`, or else of its `probe`.
Ref gen_site_name(Gen *gen, bool of_function);
// The address of the `struct upid` that a `struct pid` has at a level of namespaces.
Ref gen_pid_number(Gen *gen, Ref pid, Ref level);
// The id of the current thread or process, or of `task`, in sonde's PID namespace.
Ref gen_task_id(Gen *gen, Ref task, bool of_process);
// Goes on if -p, --follow and --cgroup keep the task, which is NULL for the current one.
void gen_require_chosen(Gen *gen, Ref task, Block otherwise);
void gen_filters(Gen *gen);
void gen_request_exit(Gen *gen, Ref code);

// records.c
typedef struct {
    Action *action;
    Ref memory, size;
} Record;

Action *gen_action(Gen *gen, const char *handler, Span span);
// Declare every field, then begin the record, then fill the fields in order.
void record_declare(Gen *gen, Action *action, const Type *type, const char *constant,
                    const char *name);
Record record_begin(Gen *gen, Action *action);
void record_put(Gen *gen, Record *record, size_t field, const Expr *value);
void record_put_slot(Gen *gen, Record *record, size_t field, Ref value);
void record_put_word(Gen *gen, const Record *record, size_t field, Ref value);
// The counter of this clause's lost records.
int gen_lost_output(Gen *gen);
// Returns whether the ring was full, which the counter counts.
Ref record_send_counting(Gen *gen, const Record *record, int counter);
void record_send(Gen *gen, const Record *record);
// All of the above, for a record of these values.
void gen_send(Gen *gen, Action *action, Expr *const *values, size_t count);
void gen_report_failure(Gen *gen, Ref result, const char *helper, Span span);

// map_plan.c
const MapPlan *map_plan(Gen *gen, const Map *map);

// maps.c
typedef struct {
    const Map *map;
    const MapPlan *plan;
    Ref words; // what a table is searched for; NULL in a cell
    Ref whole; // the script's key, which is among them unless they are a digest
    Span span;
} Key;

// A value that can be updated in place.
typedef struct {
    Ref address;
    bool is_shared; // other CPUs or programs may be updating it
    const Key *key;
    Ref place; // for table_release
} Cell;

struct Aggregation {
    // `operand` is what the call's emit function returned.
    void (*update)(Gen *gen, const Type *type, Cell cell, Ref operand);
    Ref (*read)(Gen *gen, const Type *type, Ref address);
};

// A value as the script reads it, or as it is stored. They differ for an aggregation.
typedef void CopyValue(Gen *gen, const Map *map, Ref destination, Ref value);
CopyValue map_copy_readable, map_copy_stored;

Ref map_header(Gen *gen, const MapPlan *plan, size_t offset);
Ref map_current_generation(Gen *gen, const MapPlan *plan);
// The one that this clause sees.
Ref map_generation(Gen *gen, const Map *map);
// `key` is NULL for a map without keys.
Key map_key(Gen *gen, const Map *map, const Expr *key, Span span);
Key map_key_from(Gen *gen, const Map *map, Ref key, Span span);
// Returns whether the key is there. If so, and `destination` is not NULL, it gets the value.
Ref map_read_element(Gen *gen, const Key *key, Ref destination, CopyValue *copy);
// Copies the value of an entry that is held, and releases it.
void map_take_value(Gen *gen, const Map *map, Ref place, Ref destination, CopyValue *copy);
// These add a zero value if there is none, and go to `failed` if they cannot.
Cell map_hold(Gen *gen, const Key *key, Block failed);
void map_aggregate(Gen *gen, const Key *key, Ref amount, Block failed);
Ref map_erase(Gen *gen, const Key *key);
Value gen_element(Gen *gen, const Expr *element);
void gen_assign_element(Gen *gen, const Expr *element, const Expr *value);
Ref gen_update_element(Gen *gen, const Expr *update);
void cell_add(Gen *gen, Cell cell, Ref index, Ref amount);
void cell_max(Gen *gen, Cell cell, size_t index, Ref value);
void count_contention(Gen *gen, const MapPlan *plan);

// tables.c: bpf/table.h says what each operation takes. The rest are NULL.
typedef struct {
    const char *operation;
    uint64_t flags;
    Ref key, value, entry;
} TableCall;

Ref table_request(Gen *gen);
// The same memory, for a function that will clear it if it needs it.
Ref table_request_room(Gen *gen);
// Between these, using a table costs the other paths nothing.
void table_begin_rare_path(Gen *gen);
void table_end_rare_path(Gen *gen);
// These return a place, or 0.
Ref table_ask(Gen *gen, const MapPlan *plan, TableCall call);
Ref table_obtain(Gen *gen, const Key *key, uint64_t flags, Ref value);
// The `value` of the last operation.
Ref table_answer(Gen *gen);
void table_release(Gen *gen, const MapPlan *plan, Ref place);
Ref table_address(Gen *gen, const MapPlan *plan, const Pool *pool, Ref place, Block missing);

// tallies.c
// This CPU's slots, or those that all share.
Ref map_own_slots(Gen *gen, const MapPlan *plan);
void tally_update(Gen *gen, const Key *key, Ref amount);

// frozen.c
void frozen_begin(Gen *gen, Unit *unit);
// Where the clause keeps the generation that it sees; NULL if that is always the current one.
const Home *frozen_view(Gen *gen, const Map *map);
Ref frozen_is_in_view(Gen *gen, const Map *map);
// From here on the clause sees the current generation.
void frozen_thaw(Gen *gen, const Map *map);
void frozen_end(Gen *gen);

// clause.c
void gen_instance(Gen *gen, Instance *instance);

// emit.c
bool emit_object(Gen *gen);
