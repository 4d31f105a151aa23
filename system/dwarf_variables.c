// Translates the DWARF locations of parameters and locals into sonde's location expressions.
#include <dwarf.h>
#include <stdlib.h>

#include "base/text.h"
#include "system/dwarf.h"

typedef struct {
    DebugInfo *debug;
    Arena *arena;
    Dwarf_Die *function;
    uint64_t address;
    bool at_entry;
    bool uses_frame; // set when the location just translated refers to the stack frame
    int depth;
} Reader;

static const char optimized_out[] = "is optimized out here";
static const char too_complex[] = "has a DWARF location that sonde cannot evaluate";

static const char *translate(Reader *reader, const Dwarf_Op *op, Piece *piece);

static const char *translate_all(Reader *reader, const Dwarf_Op *ops, size_t count, Piece *piece)
{
    const char *problem = count && reader->depth < 4 ? NULL : optimized_out;
    reader->depth++;
    for (size_t i = 0; i < count && !problem; i++)
        problem = translate(reader, &ops[i], piece);
    reader->depth--;
    return problem;
}

static const char *push_register(Reader *reader, uint64_t number, int64_t offset, Piece *piece)
{
    const Register *found = arch_dwarf_register(reader->debug->binary->system->arch, (int)number);
    if (!found)
        return "is in a floating-point register, which BPF cannot read";
    piece_add(reader->arena, piece, STEP_CONTEXT, found->offset);
    if (offset)
        piece_add_offset(reader->arena, piece, offset);
    return NULL;
}

static const char *push_frame_address(Reader *reader, Piece *piece)
{
    Dwarf_Addr bias;
    Dwfl_Module *module = reader->debug->binary->module;
    Dwarf_Frame *frame = NULL;
    if (dwarf_cfi_addrframe(dwfl_module_eh_cfi(module, &bias), reader->address, &frame) &&
        dwarf_cfi_addrframe(dwfl_module_dwarf_cfi(module, &bias), reader->address, &frame))
        return too_complex;
    Dwarf_Op *ops;
    size_t count;
    const char *problem = dwarf_frame_cfa(frame, &ops, &count)
                              ? too_complex
                              : translate_all(reader, ops, count, piece);
    free(frame);
    return problem;
}

static const char *push_frame_slot(Reader *reader, int64_t offset, Piece *piece)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    reader->uses_frame = true;
    if (dwarf_getlocation_addr(dwarf_attr(reader->function, DW_AT_frame_base, &attribute),
                               reader->address, &ops, &count, 1) != 1)
        return too_complex;
    const char *problem = translate_all(reader, ops, count, piece);
    piece_add_offset(reader->arena, piece, offset);
    piece->in_memory = true;
    return problem;
}

static int binary_step(uint8_t atom)
{
    static const struct {
        uint8_t atom;
        StepKind step;
    } steps[] = {{DW_OP_plus, STEP_ADD},       {DW_OP_minus, STEP_SUBTRACT},
                 {DW_OP_mul, STEP_MULTIPLY},   {DW_OP_and, STEP_AND},
                 {DW_OP_or, STEP_OR},          {DW_OP_shl, STEP_SHIFT_LEFT},
                 {DW_OP_shr, STEP_SHIFT_RIGHT}};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i].atom == atom)
            return (int)steps[i].step;
    return -1;
}

static const char *translate(Reader *reader, const Dwarf_Op *op, Piece *piece)
{
    Arena *arena = reader->arena;
    int64_t number = (int64_t)op->number;
    switch (op->atom) {
    case DW_OP_reg0 ... DW_OP_reg31:
    case DW_OP_regx:
        piece->in_memory = false;
        return push_register(reader, op->atom == DW_OP_regx ? number : op->atom - DW_OP_reg0, 0,
                             piece);
    case DW_OP_breg0 ... DW_OP_breg31:
        return push_register(reader, op->atom - DW_OP_breg0, number, piece);
    case DW_OP_bregx:
        return push_register(reader, number, (int64_t)op->number2, piece);
    case DW_OP_fbreg:
        return push_frame_slot(reader, number, piece);
    case DW_OP_call_frame_cfa:
        return push_frame_address(reader, piece);
    case DW_OP_addr: // the instruction pointer shows where the binary was loaded
        piece_add(arena, piece, STEP_CONTEXT,
                  reader->debug->binary->system->arch->instruction_pointer);
        piece_add_offset(arena, piece, (int64_t)(op->number - reader->address));
        return NULL;
    case DW_OP_lit0 ... DW_OP_lit31:
        piece_add(arena, piece, STEP_CONSTANT, op->atom - DW_OP_lit0);
        return NULL;
    case DW_OP_const1u ... DW_OP_consts:
        piece_add(arena, piece, STEP_CONSTANT, number);
        return NULL;
    case DW_OP_plus_uconst:
        piece_add_offset(arena, piece, number);
        return NULL;
    case DW_OP_deref:
    case DW_OP_deref_size:
        PUSH(arena, piece->steps, {STEP_LOAD, op->atom == DW_OP_deref ? 8 : (uint32_t)number, 0});
        return op->atom == DW_OP_deref || number == 1 || number == 2 || number == 4 ? NULL
                                                                                    : too_complex;
    case DW_OP_stack_value:
        piece->in_memory = false;
        return NULL;
    case DW_OP_entry_value:
    case DW_OP_GNU_entry_value:
    case DW_OP_GNU_parameter_ref:
    case DW_OP_implicit_pointer:
        return optimized_out;
    default:
        if (binary_step(op->atom) < 0)
            return too_complex;
        piece_add(arena, piece, binary_step(op->atom), 0);
        return NULL;
    }
}

static bool leaves_one_value(const Piece *piece)
{
    int depth = 0;
    EACH (step, piece->steps) {
        depth += step->kind < STEP_LOAD ? 1 : -(step->kind != STEP_LOAD);
        if (depth < 1)
            return false;
    }
    return depth == 1;
}

static const char *translate_pieces(Reader *reader, const Dwarf_Op *ops, size_t count,
                                    Parameter *variable)
{
    size_t covered = 0;
    for (size_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && ops[end].atom != DW_OP_piece)
            end++;
        Piece piece = {.in_memory = true, .size = end < count ? ops[end].number : 0};
        const char *problem = translate_all(reader, ops + first, end - first, &piece);
        if (problem || !leaves_one_value(&piece) || (!piece.in_memory && piece.size > 8))
            return problem ? problem : too_complex;
        covered += piece.size ? piece.size : variable->type->size;
        PUSH(reader->arena, variable->pieces, piece);
    }
    return covered == variable->type->size && count ? NULL : optimized_out;
}

static Parameter locate(Reader *reader, Dwarf_Die *entry)
{
    Parameter variable = {.name = debug_name(entry),
                          .type = debug_type_of(reader->debug, entry),
                          .space = SPACE_USER,
                          .problem = optimized_out};
    Dwarf_Attribute attribute;
    Dwarf_Word constant;
    Dwarf_Op *ops;
    size_t count;
    reader->uses_frame = false;
    if (!dwarf_formudata(dwarf_attr_integrate(entry, DW_AT_const_value, &attribute), &constant)) {
        Piece piece = {0};
        piece_add(reader->arena, &piece, STEP_CONSTANT, (int64_t)constant);
        return parameter_of(reader->arena, variable.name, variable.type, piece);
    }
    if (dwarf_getlocation_addr(dwarf_attr(entry, DW_AT_location, &attribute), reader->address, &ops,
                               &count, 1) == 1)
        variable.problem = translate_pieces(reader, ops, count, &variable);
    return variable;
}

static bool is_cplusplus(Dwarf_Die *function)
{
    Dwarf_Die unit;
    int language = dwarf_srclang(dwarf_diecu(function, &unit, NULL, NULL));
    return language == DW_LANG_C_plus_plus || language == DW_LANG_C_plus_plus_11 ||
           language == DW_LANG_C_plus_plus_14;
}

// C++ passes some classes by hidden reference, and gcc's DWARF does not say which.
static bool follows_convention(Reader *reader, const Type *prototype)
{
    const Symbol *symbol = binary_symbol_at(reader->debug->binary, reader->address);
    if (symbol && (strstr(symbol->name, ".isra") || strstr(symbol->name, ".constprop") ||
                   strstr(symbol->name, ".part")))
        return false;
    bool has_classes = prototype->target->kind == TY_STRUCT;
    EACH (field, prototype->fields)
        has_classes |= field->type->kind == TY_STRUCT;
    return !has_classes || !is_cplusplus(reader->function);
}

// At the first instruction, a parameter has not yet been copied to its slot in the frame.
static void use_calling_convention(Reader *reader, DebugFunction *function, const bool *in_frame)
{
    Type prototype = {.kind = TY_FUNCTION, .target = function->result};
    EACH (parameter, function->parameters)
        PUSH(reader->arena, prototype.fields, {.name = parameter->name, .type = parameter->type});
    Parameters placed = reader->debug->binary->system->arch->place_parameters(
        reader->arena, &prototype, SPACE_USER);
    bool known = follows_convention(reader, &prototype);
    for (size_t i = 0; i < placed.count; i++) {
        if (in_frame[i] && known)
            function->parameters.at[i] = placed.at[i];
        else if (in_frame[i])
            function->parameters.at[i].problem = "is passed in a way that the debug information "
                                                 "does not describe; probe a line of the body";
    }
}

static void read_scope(Reader *reader, Dwarf_Die *scope, DebugFunction *function)
{
    VEC(bool) in_frame = {0};
    Dwarf_Die child;
    for (int end = dwarf_child(scope, &child); !end; end = dwarf_siblingof(&child, &child)) {
        if (dwarf_tag(&child) == DW_TAG_formal_parameter) {
            PUSH(reader->arena, function->parameters, locate(reader, &child));
            PUSH(reader->arena, in_frame, reader->uses_frame);
        } else if (dwarf_tag(&child) == DW_TAG_variable) {
            Parameter local = locate(reader, &child);
            if (reader->at_entry && reader->uses_frame)
                local.problem = "has no value yet when the function is entered";
            PUSH(reader->arena, function->locals, local);
        }
    }
    if (reader->at_entry && in_frame.count)
        use_calling_convention(reader, function, in_frame.at);
}

bool debug_function_at(DebugInfo *debug, Arena *arena, uint64_t address, DebugFunction *function)
{
    Scopes scopes = debug_scopes_at(debug, arena, address);
    if (!scopes.count)
        return false;
    const Symbol *symbol = binary_symbol_at(debug->binary, address);
    Reader reader = {debug, arena, &LAST(scopes), address, symbol && symbol->address == address,
                     false, 0};
    // A function can begin with an inlined call, but its entry is still its own.
    for (size_t i = reader.at_entry ? scopes.count - 1 : 0; i < scopes.count; i++) {
        function->result = debug_type_of(debug, &scopes.at[i]);
        read_scope(&reader, &scopes.at[i], function);
        if (dwarf_tag(&scopes.at[i]) != DW_TAG_lexical_block)
            break;
    }
    return true;
}
