#include "system/exits.h"

#include "base/text.h"
#include "system/go_table.h"

enum {
    MOST_EXTENTS = 256,  // that one function's tail calls may lead through
    TABLE_JUMP_SPAN = 8, // instructions from computing a switch's target to the jump
};

typedef struct {
    Extent extent;
    bool is_shared; // with other functions
} Reached;

typedef struct {
    Binary *binary;
    Arena *arena;
    uint64_t start, entry;
    bool is_go;
    VEC(Reached) reached; // the function itself is the first
    Points *points;
    const char *problem;
} Search;

static void add_point(Search *search, uint64_t address, unsigned roles)
{
    EACH (point, *search->points) {
        if (point->address == address) {
            point->roles |= roles;
            return;
        }
    }
    PUSH(search->arena, *search->points, {.address = address, .roles = roles});
}

static void give_up(Search *search, uint64_t address, const char *reason)
{
    const Symbol *symbol = binary_symbol_at(search->binary, address);
    if (search->problem)
        return;
    if (symbol)
        search->problem = arena_printf(search->arena, "at %s+%lu, %s", symbol->name,
                                       address - symbol->address, reason);
    else
        search->problem = arena_printf(search->arena, "at 0x%lx, %s", address, reason);
}

static const Reached *reach(Search *search, Extent extent, bool is_shared)
{
    EACH (reached, search->reached)
        if (reached->extent.start == extent.start)
            return reached;

    if (search->reached.count == MOST_EXTENTS)
        give_up(search, search->start, "its tail calls lead through too many functions");
    PUSH(search->arena, search->reached, {.extent = extent, .is_shared = is_shared});
    return &LAST(search->reached);
}

// Functions of the C library that look at their caller, or return twice.
static bool minds_return_address(const char *name)
{
    return strstr(name, "setjmp") || ends_with(name, "context") ||
           is_word_in(name, "dlopen dlmopen dlsym dlvsym backtrace vfork clone pthread_exit");
}

static bool may_unwind(const Import *import)
{
    const char *takes_callback =
        "qsort qsort_r bsearch lfind lsearch tsearch tfind tdelete twalk twalk_r tdestroy ftw nftw "
        "ftw64 nftw64 scandir scandir64 glob glob64 dl_iterate_phdr pthread_once call_once "
        "argp_parse";
    if (import->is_indirect)
        return false;
    if (!import->name)
        return true;
    if (starts_with(import->name, "_Zdl") || starts_with(import->name, "_Zda")) // operator delete
        return false;
    return !import->version || !starts_with(import->version, "GLIBC_") ||
           is_word_in(import->name, takes_callback);
}

// A program with no handlers of exceptions, that links no unwinder and keeps to one stack. A
// library can never be sure of this.
static bool never_unwinds(Binary *binary)
{
    GElf_Shdr header;
    return binary_is_executable(binary) && !binary_section(binary, ".gcc_except_table", &header) &&
           !binary_needs(binary, "lib*c++*") && !binary_needs(binary, "libgcc_s*") &&
           !binary_needs(binary, "libunwind*") && !binary_import_named(binary, "makecontext");
}

static void divert(Search *search, const Instruction *jump, const Import *import, bool is_shared)
{
    const char *name = import ? import->name : NULL;
    bool is_safe = (import && !may_unwind(import)) || never_unwinds(search->binary);
    if (search->is_go || !is_safe || (name && minds_return_address(name))) {
        give_up(search, jump->address,
                arena_printf(search->arena, "it makes a tail call %s%s",
                             name ? "to " : "through a pointer", name ? name : ""));
        return;
    }
    add_point(search, jump->address, ROLE_DIVERTS | ROLE_RETURNED | (is_shared ? ROLE_SHARED : 0));
}

// If the address is that of a PLT stub, finds the stub's jump and what it goes to.
static const Import *stub_at(Search *search, uint64_t address, Instruction *jump)
{
    if (!code_instruction_at(search->binary, address, jump))
        return NULL;
    if (jump->effect == EFFECT_NONE && !code_instruction_at(search->binary, jump->end, jump))
        return NULL;
    if (jump->flow != FLOW_JUMP || jump->target)
        return NULL;
    return binary_import_at(search->binary, jump->reference);
}

static void note_handover(Search *search, const Instruction *jump, uint64_t arrival)
{
    add_point(search, jump->address, ROLE_JUMPS);
    add_point(search, arrival, ROLE_ARRIVES);

    uint64_t next = jump->end;
    if (jump->flow == FLOW_BRANCH && code_settle(search->binary, &next))
        add_point(search, next, ROLE_STAYS);
}

// gcc splits a function in two, and may do so before the function has a frame.
static bool is_own_part(Search *search, Extent extent)
{
    const Symbol *symbol = binary_symbol_at(search->binary, extent.start);
    if (symbol)
        return symbol_is_cold_part(symbol);
    return code_has_frame_at(search->binary, extent.start);
}

static void follow(Search *search, Reached from, const Instruction *jump, uint64_t target)
{
    bool stays_inside = target >= from.extent.start && target < from.extent.end;
    if (stays_inside && target != from.extent.start)
        return;
    if (stays_inside && search->is_go && code_entry(search->binary, target) != target)
        return; // after the stack has grown

    Instruction stub;
    const Import *import = stub_at(search, target, &stub);
    if (import && !import->address && jump->flow == FLOW_JUMP) {
        divert(search, jump, import, from.is_shared);
        return;
    }
    if (import && !import->address) {
        note_handover(search, jump, stub.address);
        divert(search, &stub, import, true);
        return;
    }

    Extent extent;
    if (!code_extent_at(search->binary, target, &extent)) {
        give_up(search, jump->address,
                "it jumps to code that neither a symbol nor .eh_frame covers");
        return;
    }
    bool is_part = is_own_part(search, extent);
    const Reached *reached = reach(search, extent, from.is_shared || !is_part);
    if (is_part || target != extent.start || code_has_frame_at(search->binary, jump->address))
        return;

    uint64_t arrival = code_entry(search->binary, target);
    if (target == search->start)
        note_handover(search, jump, search->entry);
    else if (reached->is_shared && code_settle(search->binary, &arrival))
        note_handover(search, jump, arrival);
}

// A switch jumps through a table of its own function's addresses, or adds an offset from one.
static bool is_switch(Search *search, Extent extent, const Instruction *first,
                      const Instruction *jump)
{
    GoFunction function;
    if (go_function_at(search->binary, jump->address, &function))
        return !function.is_assembly;
    if (code_has_frame_at(search->binary, jump->address))
        return true;

    uint64_t label;
    if (jump->from.kind == OPERAND_MEMORY)
        return binary_read(search->binary, jump->reference, &label, sizeof label) &&
               label > extent.start && label < extent.end;

    for (const Instruction *at = jump; at > first && jump - at < TABLE_JUMP_SPAN;) {
        at--;
        if (jump->from.base != NO_REGISTER && at->written >> jump->from.base & 1)
            return (at->effect == EFFECT_ADD && at->from.kind == OPERAND_REGISTER) ||
                   (at->effect == EFFECT_ADDRESS && !at->from.is_plain);
    }
    return false;
}

static void follow_pointer(Search *search, Reached from, const Instruction *first,
                           const Instruction *jump)
{
    const Import *import = binary_import_at(search->binary, jump->reference);
    if (import && import->address)
        follow(search, from, jump, import->address);
    else if (import || !is_switch(search, from.extent, first, jump))
        divert(search, jump, import, from.is_shared);
}

// Code written by hand can run on into the next function.
static void follow_past_end(Search *search, Reached from, const Instructions *instructions)
{
    const Instruction *last = &LAST(*instructions);
    while (last > instructions->at && last->effect == EFFECT_NONE)
        last--;
    if (last->flow != FLOW_NEXT && last->flow != FLOW_BRANCH)
        return;
    if (code_has_frame_at(search->binary, last->address))
        return; // a compiler's end that is never reached

    Extent next;
    Instruction padding = {.end = from.extent.end};
    while (!code_extent_at(search->binary, padding.end, &next))
        if (!code_instruction_at(search->binary, padding.end, &padding) ||
            padding.effect != EFFECT_NONE)
            return;
    uint64_t arrival = next.start;
    reach(search, next, true);
    if (!last->is_unprobeable && padding.end == next.start && code_settle(search->binary, &arrival))
        note_handover(search, last, arrival);
}

static void search_extent(Search *search, Reached from)
{
    Arena *scratch = arena_new();
    Instructions instructions = {0};
    if (!code_decode(search->binary, scratch, from.extent, &instructions))
        give_up(search, from.extent.start, "its code cannot be decoded");

    EACH (instruction, instructions) {
        if (instruction->flow == FLOW_RETURN)
            add_point(search, instruction->address,
                      ROLE_RETURNS | (from.is_shared ? ROLE_SHARED : 0));
        else if (instruction->flow == FLOW_JUMP && !instruction->target)
            follow_pointer(search, from, instructions.at, instruction);
        else if (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH)
            follow(search, from, instruction, instruction->target);
    }
    if (instructions.count)
        follow_past_end(search, from, &instructions);
    arena_free(scratch);

    // A switch can lead to the cold part with no jump that names it.
    const Symbol *symbol = binary_symbol_at(search->binary, from.extent.start);
    const Symbol *cold = symbol ? binary_cold_part(search->binary, symbol) : NULL;
    if (cold && cold->size)
        reach(search, (Extent){.start = cold->address, .end = cold->address + cold->size},
              from.is_shared);
}

const char *exits_find(Binary *binary, Arena *arena, uint64_t start, uint64_t entry, Points *points)
{
    Extent extent;
    if (binary->is_32_bit)
        return "it is in a 32-bit program";
    if (!code_extent_at(binary, start, &extent))
        return "neither a symbol nor .eh_frame says where it ends";

    Search search = {
        .binary = binary,
        .arena = arena,
        .start = start,
        .entry = entry,
        .is_go = go_function_at(binary, start, &(GoFunction){0}),
        .points = points,
    };
    add_point(&search, entry, ROLE_ENTERS);
    reach(&search, extent, false);
    for (size_t i = 0; i < search.reached.count && !search.problem; i++)
        search_extent(&search, search.reached.at[i]);

    Instruction instruction;
    EACH (point, *points)
        if (!code_instruction_at(binary, point->address, &instruction) ||
            instruction.is_unprobeable)
            give_up(&search, point->address, "the kernel cannot probe the instruction");
    return search.problem;
}
