// Where a function's parameters are as it is entered, and its result as it returns.
//
// Three witnesses can say where a parameter is, and the first that is sure of it is believed:
//
//  1. A location list with an entry for the first instruction.
//  2. Its location in the body, traced back through the prologue (system/prologue.h).
//  3. The language's calling convention, if the compiler was not free to depart from it and the
//     other two agree with it wherever they know.
//
// Go's lists are often wrong for values of several words, but its runtime's table bears its
// convention out, so there the convention comes first.
#include <dwarf.h>

#include "base/text.h"
#include "system/dwarf.h"
#include "system/go_table.h"
#include "system/prologue.h"

typedef struct {
    CodePlace entry, body;
    uint64_t start;
    const Prologue *prologue; // NULL if it cannot be followed
    Scopes parameters;
} Entry;

static bool is_float(const Parameter *value)
{
    return value->type->kind == TY_FLOAT;
}

// Sets how far above the stack pointer a piece lies. Returns false if it is not on the stack.
static bool stack_distance(const Entry *entry, const Piece *piece, int64_t *distance)
{
    const Step *first = piece->steps.at;
    *distance = 0;
    EACH (step, piece->steps) {
        if (step->kind == STEP_LOAD)
            return false;
        if (step->kind == STEP_CONSTANT)
            *distance += step->operand;
    }
    return piece->in_memory && first->kind == STEP_CONTEXT &&
           first->operand == entry->entry.debug->binary->system->arch->stack_pointer;
}

// LLVM can give a parameter its slot in the frame from the first instruction on.
static bool is_in_own_frame(const Entry *entry, const Parameter *variable)
{
    int64_t distance;
    EACH (piece, variable->pieces)
        if (stack_distance(entry, piece, &distance) && distance <= 0)
            return true;
    return false;
}

static Parameter witness(const Entry *entry, Dwarf_Die *parameter)
{
    Located at_entry = debug_locate(&entry->entry, parameter);
    if (!at_entry.assumes_frame && at_entry.variable.absence != &absent_optimized_out &&
        !is_in_own_frame(entry, &at_entry.variable))
        return at_entry.variable;

    Located in_body = debug_locate(&entry->body, parameter);
    if (in_body.variable.absence)
        return in_body.variable;
    if (!entry->prologue || !prologue_rewind(entry->prologue, &in_body.variable))
        in_body.variable.absence = &absent_convention;
    return in_body.variable;
}

static bool start_alike(const Piece *a, const Piece *b)
{
    const Step *ours = a->steps.at, *theirs = b->steps.at;
    if (ours->kind != STEP_CONTEXT || theirs->kind != STEP_CONTEXT)
        return true;
    if (a->in_memory != b->in_memory || ours->operand != theirs->operand)
        return false;

    int64_t distance = 0;
    EACH (step, a->steps)
        distance += step->kind == STEP_CONSTANT ? step->operand : 0;
    EACH (step, b->steps)
        distance -= step->kind == STEP_CONSTANT ? step->operand : 0;
    return !distance;
}

static bool agree(const Parameters *witnessed, const Parameters *placed)
{
    for (size_t i = 0; i < placed->count; i++) {
        const Parameter *a = &witnessed->at[i], *b = &placed->at[i];
        if (!a->absence && !b->absence && a->pieces.count && b->pieces.count &&
            !start_alike(a->pieces.at, b->pieces.at))
            return false;
    }
    return true;
}

// gcc renames a function whose parameters or result it has changed.
static bool is_altered_copy(const Entry *entry)
{
    const Symbol *symbol = binary_symbol_at(entry->entry.debug->binary, entry->start);
    return symbol && (strstr(symbol->name, ".isra") || strstr(symbol->name, ".constprop") ||
                      strstr(symbol->name, ".part"));
}

static bool has_usual_convention(const Entry *entry)
{
    return debug_number(entry->entry.function, DW_AT_calling_convention, DW_CC_normal) ==
           DW_CC_normal;
}

static bool is_from_gcc(const Entry *entry)
{
    Dwarf_Die unit;
    Dwarf_Attribute attribute;
    dwarf_diecu(entry->entry.function, &unit, NULL, NULL);
    const char *producer =
        dwarf_formstring(dwarf_attr_integrate(&unit, DW_AT_producer, &attribute));
    return producer && starts_with(producer, "GNU");
}

// LLVM drops or splits the parameters of a function that no other file can call, under its old
// name.
static bool keeps_parameters(const Entry *entry)
{
    const Symbol *symbol = binary_symbol_at(entry->entry.debug->binary, entry->start);
    bool is_private = !symbol || !symbol->is_global;
    bool is_optimized = dwarf_hasattr(entry->entry.function, DW_AT_call_all_calls) ||
                        dwarf_hasattr(entry->entry.function, DW_AT_GNU_all_call_sites);
    return has_usual_convention(entry) && !is_altered_copy(entry) &&
           (is_from_gcc(entry) || !is_private || !is_optimized);
}

// LLVM's callers need not pass what the function never uses.
static bool is_surely_passed(const Entry *entry, const Parameter *placed)
{
    Binary *binary = entry->entry.debug->binary;
    if (is_from_gcc(entry))
        return true;

    uint64_t live = code_live_registers(binary, entry->entry.address);
    EACH (piece, placed->pieces) {
        const Step *first = piece->steps.at;
        if (piece->in_memory)
            return false;
        if (first->kind == STEP_CONTEXT &&
            !(live >> arch_register_at(binary->system->arch, first->operand)->dwarf & 1))
            return false;
    }
    return true;
}

static Placement place_as_c(const Entry *entry, const Parameters *parameters)
{
    const CodePlace *place = &entry->entry;
    Type prototype = {.kind = TY_FUNCTION, .target = debug_type_of(place->debug, place->function)};
    EACH (parameter, *parameters)
        PUSH(place->arena, prototype.fields, {.name = parameter->name, .type = parameter->type});
    return place->debug->binary->system->arch->place(place->arena, &prototype, SPACE_USER);
}

static void apply_c_convention(const Entry *entry, DebugFunction *function)
{
    Placement placement = place_as_c(entry, &function->parameters);
    function->result = placement.result;
    if (function->result.type->kind != TY_VOID &&
        (is_altered_copy(entry) || !has_usual_convention(entry)))
        function->result.absence = &absent_convention;

    // LLVM describes a 128-bit integer wrongly where it splits one between a register and the
    // stack.
    for (size_t i = 0; i < function->parameters.count; i++)
        if (function->parameters.at[i].type->kind == TY_ARRAY &&
            placement.parameters.at[i].absence && !is_from_gcc(entry))
            function->parameters.at[i].absence = &absent_convention;

    if (!keeps_parameters(entry) || !agree(&function->parameters, &placement.parameters))
        return;

    for (size_t i = 0; i < function->parameters.count; i++) {
        Parameter *parameter = &function->parameters.at[i];
        const Parameter *placed = &placement.parameters.at[i];
        bool is_whole_in_body = parameter->absence == &absent_convention;
        bool is_known = is_whole_in_body || is_surely_passed(entry, placed);
        if (is_known && !placed->absence && parameter->absence)
            *parameter = *placed;
    }
}

static size_t count_scalars(const Type *type, int depth)
{
    enum { MANY = 1000 };
    if (type_is_scalar(type))
        return 1;
    if (!type->size)
        return 0;
    if (type->kind != TY_STRUCT || type->is_union || !type_fields(type)->count || !depth)
        return MANY;

    size_t count = 0;
    EACH (field, type->fields)
        count += count_scalars(field->type, depth - 1);
    return count < MANY ? count : MANY;
}

// Rust's own convention is not specified, and DWARF does not say whether a function uses that or
// C's. But both return one scalar, or two of a word each, in the same registers, and anything above
// four words, which is more than two 128-bit scalars, through memory.
static void place_rust_result(const Entry *entry, DebugFunction *function)
{
    enum { WORD = 8, DEEPEST_TYPE = 8 };
    Parameter *result = &function->result;
    *result = place_as_c(entry, &(Parameters){0}).result;
    if (result->type->kind == TY_VOID || is_float(result))
        return;

    size_t scalars = count_scalars(result->type, DEEPEST_TYPE), size = result->type->size;
    bool is_in_registers = (scalars == 1 && size <= WORD) ||
                           (scalars == 2 && size == 2 * WORD && result->pieces.count == 2 &&
                            !type_is_padding(result->type, WORD, 1));
    bool is_in_memory = size > 4 * WORD || (size > 2 * WORD && scalars > 2 && scalars <= size);
    if (!has_usual_convention(entry) || (size && !is_in_registers && !is_in_memory))
        result->absence = &absent_convention;
}

// A parameter of no size is nameless, and a variable has its name.
static void name_rust_parameters(DebugFunction *function)
{
    const Parameter *next = function->locals.at, *end = next + function->locals.count;
    EACH (parameter, function->parameters) {
        if (*parameter->name || parameter->type->size)
            continue;
        for (const Parameter *local = next; local < end && !*parameter->name; local++) {
            if (local->type == parameter->type) {
                parameter->name = local->name;
                next = local + 1;
            }
        }
    }
}

// Where Rust passes a pointer to a large value on the stack, LLVM can place the value itself there.
static void doubt_rust_stack_values(const Entry *entry, DebugFunction *function)
{
    int64_t distance;
    EACH (parameter, function->parameters)
        if (parameter->pieces.count == 1 && parameter->type->size > sizeof(uint64_t) &&
            stack_distance(entry, parameter->pieces.at, &distance))
            parameter->absence = &absent_convention;
}

static void apply_rust_rules(const Entry *entry, DebugFunction *function)
{
    name_rust_parameters(function);
    doubt_rust_stack_values(entry, function);
    place_rust_result(entry, function);
}

static void apply_go_convention(const Entry *entry, DebugFunction *function)
{
    const CodePlace *place = &entry->entry;
    Binary *binary = place->debug->binary;
    Parameters witnessed = {0};
    Fields parameters = {0}, results = {0};
    for (size_t i = 0; i < entry->parameters.count; i++) {
        const Parameter *parameter = &function->parameters.at[i];
        Field field = {.name = parameter->name, .type = parameter->type};
        if (debug_number(&entry->parameters.at[i], DW_AT_variable_parameter, 0)) {
            PUSH(place->arena, results, field);
        } else {
            PUSH(place->arena, parameters, field);
            PUSH(place->arena, witnessed, *parameter);
        }
    }

    // DWARF leaves out some parameters, such as a generic function's dictionary.
    Placement placement = binary->system->arch->place_go(place->arena, &parameters, &results);
    GoFunction code;
    bool is_borne_out = go_function_at(binary, entry->start, &code) && !code.is_assembly &&
                        code.argument_bytes == placement.stack_bytes;
    function->result = placement.result;
    if (is_borne_out) {
        function->parameters = placement.parameters;
        return;
    }

    function->parameters = witnessed;
    function->result.absence = &absent_convention;
    EACH (parameter, function->parameters)
        if (!parameter->absence && !type_is_scalar(parameter->type))
            parameter->absence = &absent_convention;
}

static void add_locals(const Entry *entry, DebugFunction *function)
{
    static const Absence not_yet = {.brief = "(no value yet)",
                                    .reason = "has no value yet when the function is entered"};
    Dwarf_Die child;
    for (int end = dwarf_child(entry->entry.function, &child); !end;
         end = dwarf_siblingof(&child, &child)) {
        if (dwarf_tag(&child) != DW_TAG_variable)
            continue;

        Located local = debug_locate(&entry->entry, &child);
        const Piece *piece = local.variable.pieces.at;
        int instruction_pointer = entry->entry.debug->binary->system->arch->instruction_pointer;
        bool is_static = piece && piece->steps.at->operand == instruction_pointer;
        if (local.assumes_frame && !is_static)
            local.variable.absence = &not_yet;
        PUSH(entry->entry.arena, function->locals, local.variable);
    }
}

bool debug_function_entry(DebugInfo *debug, Arena *arena, uint64_t start, uint64_t address,
                          DebugFunction *function)
{
    Scopes scopes = debug_scopes_at(debug, arena, start);
    Extent extent;
    if (!scopes.count || !code_extent_at(debug->binary, start, &extent))
        return false;

    // A function can begin with an inlined call, but its entry is still its own.
    CodePlace place = {
        .debug = debug, .arena = arena, .function = &LAST(scopes), .address = address};
    Entry entry = {.entry = place, .body = place, .start = start};
    entry.body.address = debug_prologue_end(debug, start, extent.end);
    if (entry.body.address < address)
        entry.body.address = address;
    entry.prologue = prologue_follow(debug->binary, arena, address, entry.body.address);
    entry.parameters = debug_parameters_of(arena, place.function);

    EACH (parameter, entry.parameters)
        PUSH(arena, function->parameters, witness(&entry, parameter));
    add_locals(&entry, function);

    Language language = debug_language(place.function);
    if (language == LANGUAGE_C || language == LANGUAGE_CPLUSPLUS)
        apply_c_convention(&entry, function);
    else if (language == LANGUAGE_RUST)
        apply_rust_rules(&entry, function);
    else if (language == LANGUAGE_GO)
        apply_go_convention(&entry, function);

    EACH (parameter, function->parameters) {
        if (debug->binary->is_32_bit)
            parameter->absence = &absent_32_bit;
        else if (is_float(parameter))
            parameter->absence = &absent_floating_point;
    }
    if (debug->binary->is_32_bit)
        function->result.absence = &absent_32_bit;
    return true;
}
