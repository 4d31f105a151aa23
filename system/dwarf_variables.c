// Translates the DWARF locations of parameters and locals into sonde's location expressions.
#include <dwarf.h>
#include <stdlib.h>

#include "base/text.h"
#include "system/code.h"
#include "system/dwarf.h"

typedef struct {
    DebugInfo *debug;
    Arena *arena;
    Dwarf_Die *function;
    Dwarf_Attribute *location;
    uint64_t address;
    bool counts_from_register; // the frame's base is one, and the location uses it
    int depth;
} Reader;

static const Absence *translate(Reader *reader, const Dwarf_Op *op, Piece *piece);

static const Absence *translate_all(Reader *reader, const Dwarf_Op *ops, size_t count, Piece *piece)
{
    const Absence *problem = count && reader->depth < 4 ? NULL : &absent_optimized_out;
    reader->depth++;
    for (size_t i = 0; i < count && !problem; i++)
        problem = translate(reader, &ops[i], piece);
    reader->depth--;
    return problem;
}

static const Absence *push_register(Reader *reader, uint64_t number, int64_t offset, Piece *piece)
{
    const Register *found = arch_dwarf_register(reader->debug->binary->system->arch, (int)number);
    if (!found)
        return &absent_floating_point;
    piece_add(reader->arena, piece, STEP_CONTEXT, found->offset);
    if (offset)
        piece_add_offset(reader->arena, piece, offset);
    return NULL;
}

static const Absence *push_frame_address(Reader *reader, Piece *piece)
{
    Dwarf_Frame *frame = code_frame_at(reader->debug->binary, reader->address);
    if (!frame)
        return &absent_too_complex;
    Dwarf_Op *ops;
    size_t count;
    const Absence *problem = dwarf_frame_cfa(frame, &ops, &count)
                                 ? &absent_too_complex
                                 : translate_all(reader, ops, count, piece);
    free(frame);
    return problem;
}

static const Absence *push_frame_slot(Reader *reader, int64_t offset, Piece *piece)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_getlocation_addr(dwarf_attr(reader->function, DW_AT_frame_base, &attribute),
                               reader->address, &ops, &count, 1) != 1)
        return &absent_too_complex;
    reader->counts_from_register |= count != 1 || ops->atom != DW_OP_call_frame_cfa;
    const Absence *problem = translate_all(reader, ops, count, piece);
    piece_add_offset(reader->arena, piece, offset);
    piece->in_memory = true;
    return problem;
}

// Cuts the value to the width of an integer type, and extends it again as that type has it.
static const Absence *convert_top(Reader *reader, const Dwarf_Op *op, Piece *piece)
{
    Dwarf_Die type;
    if (!op->number)
        return NULL; // to the generic type
    if (dwarf_getlocation_die(reader->location, op, &type))
        return &absent_too_complex;

    uint64_t encoding = debug_number(&type, DW_AT_encoding, 0);
    uint64_t bits =
        debug_number(&type, DW_AT_bit_size, 8 * debug_number(&type, DW_AT_byte_size, 0));
    if ((encoding != DW_ATE_signed && encoding != DW_ATE_unsigned) || !bits || bits > 64)
        return &absent_too_complex;

    piece_add(reader->arena, piece, STEP_CONSTANT, (int64_t)(64 - bits));
    piece_add(reader->arena, piece, STEP_SHIFT_LEFT, 0);
    piece_add(reader->arena, piece, STEP_CONSTANT, (int64_t)(64 - bits));
    piece_add(reader->arena, piece,
              encoding == DW_ATE_signed ? STEP_SHIFT_RIGHT_SIGNED : STEP_SHIFT_RIGHT, 0);
    return NULL;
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

static const Absence *translate(Reader *reader, const Dwarf_Op *op, Piece *piece)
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
        return op->atom == DW_OP_deref || number == 1 || number == 2 || number == 4
                   ? NULL
                   : &absent_too_complex;
    case DW_OP_convert:
    case DW_OP_GNU_convert:
        return convert_top(reader, op, piece);
    case DW_OP_stack_value:
        piece->in_memory = false;
        return NULL;
    case DW_OP_entry_value:
    case DW_OP_GNU_entry_value:
    case DW_OP_GNU_parameter_ref:
    case DW_OP_implicit_pointer:
        return &absent_optimized_out;
    default:
        if (binary_step(op->atom) < 0)
            return &absent_too_complex;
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

static const Absence *translate_pieces(Reader *reader, const Dwarf_Op *ops, size_t count,
                                       Parameter *variable)
{
    size_t covered = 0;
    for (size_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && ops[end].atom != DW_OP_piece)
            end++;
        Piece piece = {.in_memory = true, .size = end < count ? ops[end].number : 0};
        if (piece.size > variable->type->size - covered)
            return &absent_too_complex;
        if (end == first && type_is_padding(variable->type, covered, piece.size)) {
            parameter_add_padding(reader->arena, variable, piece.size);
            covered += piece.size;
            continue;
        }

        const Absence *problem = translate_all(reader, ops + first, end - first, &piece);
        size_t size = piece.size ? piece.size : variable->type->size;
        if (problem)
            return problem;
        if (!leaves_one_value(&piece) || (!piece.in_memory && size > 8))
            return &absent_too_complex;
        covered += size;
        PUSH(reader->arena, variable->pieces, piece);
    }

    size_t rest = variable->type->size - covered;
    if (!count || covered > variable->type->size || !type_is_padding(variable->type, covered, rest))
        return &absent_optimized_out;
    parameter_add_padding(reader->arena, variable, rest);
    return NULL;
}

static bool locate_constant(Arena *arena, Dwarf_Die *entry, Parameter *variable)
{
    Dwarf_Attribute attribute;
    Dwarf_Word constant;
    if (!type_is_scalar(variable->type) ||
        dwarf_formudata(dwarf_attr_integrate(entry, DW_AT_const_value, &attribute), &constant))
        return false;

    Piece piece = {0};
    piece_add(arena, &piece, STEP_CONSTANT, (int64_t)constant);
    PUSH(arena, variable->pieces, piece);
    return true;
}

Located debug_locate(const CodePlace *place, Dwarf_Die *entry)
{
    Located located = {.variable = {.name = debug_name(entry),
                                    .type = debug_type_of(place->debug, entry),
                                    .space = SPACE_USER}};
    Parameter *variable = &located.variable;
    if (place->debug->binary->is_32_bit) {
        variable->absence = &absent_32_bit;
        return located;
    }
    if (variable->type->kind == TY_STRUCT && !variable->type->size)
        return located;
    if (locate_constant(place->arena, entry, variable))
        return located;

    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_getlocation_addr(dwarf_attr(entry, DW_AT_location, &attribute), place->address, &ops,
                               &count, 1) != 1) {
        variable->absence = &absent_optimized_out;
        return located;
    }

    Reader reader = {.debug = place->debug,
                     .arena = place->arena,
                     .function = place->function,
                     .location = &attribute,
                     .address = place->address};
    variable->absence = translate_pieces(&reader, ops, count, variable);
    bool is_single = !dwarf_getlocation(&attribute, &ops, &count);
    located.assumes_frame = is_single || reader.counts_from_register;
    return located;
}

static void add_parameters(Arena *arena, Dwarf_Die *parent, Scopes *parameters, bool is_pack)
{
    Dwarf_Die child;
    for (int end = dwarf_child(parent, &child); !end; end = dwarf_siblingof(&child, &child)) {
        if (dwarf_tag(&child) == DW_TAG_formal_parameter)
            PUSH(arena, *parameters, child);
        if (dwarf_tag(&child) == DW_TAG_GNU_formal_parameter_pack && !is_pack)
            add_parameters(arena, &child, parameters, true);
    }
}

Scopes debug_parameters_of(Arena *arena, Dwarf_Die *function)
{
    Scopes parameters = {0};
    add_parameters(arena, function, &parameters, false);
    return parameters;
}

static void read_scope(const CodePlace *place, Dwarf_Die *scope, DebugFunction *function)
{
    Scopes parameters = debug_parameters_of(place->arena, scope);
    EACH (parameter, parameters)
        PUSH(place->arena, function->parameters, debug_locate(place, parameter).variable);

    Dwarf_Die child;
    for (int end = dwarf_child(scope, &child); !end; end = dwarf_siblingof(&child, &child))
        if (dwarf_tag(&child) == DW_TAG_variable)
            PUSH(place->arena, function->locals, debug_locate(place, &child).variable);
}

bool debug_variables_at(DebugInfo *debug, Arena *arena, uint64_t address, DebugFunction *function)
{
    Scopes scopes = debug_scopes_at(debug, arena, address);
    if (!scopes.count)
        return false;

    CodePlace place = {
        .debug = debug, .arena = arena, .function = &LAST(scopes), .address = address};
    EACH (scope, scopes) {
        read_scope(&place, scope, function);
        if (dwarf_tag(scope) != DW_TAG_lexical_block)
            break;
    }
    return true;
}
