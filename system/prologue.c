#include "system/prologue.h"

#include <string.h>
#include <sys/param.h>

#include "base/table.h"

enum { WORD = 8, WIDEST_REGISTER = 16, LARGEST_COPY = 1 << 12, LONGEST_PROLOGUE = 1 << 14 };

typedef enum { ORIGIN_UNKNOWN, ORIGIN_SUM, ORIGIN_LOADED } OriginKind;

// What one byte holds: byte `index` of `base` plus `offset`, or what was in memory at that sum. The
// base is a register as it was at the entry, or one of its own for a stack that was realigned.
typedef struct {
    OriginKind kind;
    int base, index;
    int64_t offset;
} Origin;

typedef struct {
    Origin bytes[WIDEST_REGISTER];
} Contents;

typedef struct {
    int64_t base, offset;
} Address;

struct Prologue {
    Arena *arena;
    const Arch *arch;
    Contents registers[MOST_TRACKED_REGISTERS];
    Table stored; // an Origin for each Address
    int next_base;
};

static Contents sum_of(Address address)
{
    Contents contents = {0};
    for (int i = 0; i < WORD; i++)
        contents.bytes[i] = (Origin){
            .kind = ORIGIN_SUM, .base = (int)address.base, .index = i, .offset = address.offset};
    return contents;
}

// How many of the bytes, from the first, lay side by side in one place.
static size_t run_length(const Origin *bytes, size_t size)
{
    size_t length = 0;
    for (Origin next = *bytes; next.kind != ORIGIN_UNKNOWN && length < size; length++) {
        const Origin *byte = &bytes[length];
        if (byte->kind != next.kind || byte->base != next.base || byte->index != next.index ||
            byte->offset != next.offset)
            break;
        if (next.kind == ORIGIN_SUM)
            next.index++;
        else
            next.offset++;
    }
    return length;
}

static bool as_address(const Contents *contents, Address *address)
{
    const Origin *first = contents->bytes;
    *address = (Address){.base = first->base, .offset = first->offset};
    return first->kind == ORIGIN_SUM && run_length(first, WORD) == WORD;
}

static Origin load_byte(const Prologue *prologue, Address address)
{
    const Origin *stored = table_get_bytes(&prologue->stored, &address, sizeof address);
    if (stored)
        return *stored;

    const Arch *arch = prologue->arch;
    bool is_in_own_frame =
        address.base >= MOST_TRACKED_REGISTERS ||
        (address.base == arch->dwarf_stack_pointer && address.offset < arch->return_address_size);
    if (is_in_own_frame)
        return (Origin){0};
    return (Origin){.kind = ORIGIN_LOADED, .base = (int)address.base, .offset = address.offset};
}

static void load(const Prologue *prologue, Address address, size_t size, Origin *bytes)
{
    for (size_t i = 0; i < size; i++, address.offset++)
        bytes[i] = load_byte(prologue, address);
}

static void store(Prologue *prologue, Address address, size_t size, const Contents *contents)
{
    for (size_t i = 0; i < size; i++, address.offset++) {
        Origin byte = i < WIDEST_REGISTER ? contents->bytes[i] : (Origin){0};
        const void *key = arena_copy(prologue->arena, &address, sizeof address);
        *table_place_bytes(prologue->arena, &prologue->stored, key, sizeof address) =
            arena_copy(prologue->arena, &byte, sizeof byte);
    }
}

static bool address_of(const Prologue *prologue, const Operand *operand, Address *address)
{
    if (operand->kind != OPERAND_MEMORY || !operand->is_plain || operand->base == NO_REGISTER ||
        !as_address(&prologue->registers[operand->base], address))
        return false;
    address->offset += operand->value;
    return true;
}

static Contents read_operand(const Prologue *prologue, const Operand *operand)
{
    Contents contents = {0};
    Address address;
    size_t size = MIN(operand->size, WIDEST_REGISTER);
    if (operand->kind == OPERAND_REGISTER && operand->base != NO_REGISTER)
        memcpy(&contents, &prologue->registers[operand->base], size * sizeof(Origin));
    else if (address_of(prologue, operand, &address))
        load(prologue, address, size, contents.bytes);
    return contents;
}

static Contents masked(Prologue *prologue, const Instruction *instruction)
{
    Contents contents = {0};
    // Compilers pass a bool through `and $1` on its way to the frame.
    if (instruction->from.value == 1)
        contents.bytes[0] = read_operand(prologue, &instruction->to).bytes[0];
    else if (instruction->to.base == prologue->arch->dwarf_stack_pointer)
        contents = sum_of((Address){.base = prologue->next_base++});
    return contents;
}

static Contents result_of(Prologue *prologue, const Instruction *instruction)
{
    Contents before = read_operand(prologue, &instruction->to);
    Address address;
    switch (instruction->effect) {
    case EFFECT_COPY:
    case EFFECT_PUSH:
        return read_operand(prologue, &instruction->from);
    case EFFECT_ADDRESS:
        return address_of(prologue, &instruction->from, &address) ? sum_of(address) : (Contents){0};
    case EFFECT_ADD:
        if (instruction->from.kind != OPERAND_CONSTANT || !as_address(&before, &address))
            return (Contents){0};
        address.offset += instruction->from.value;
        return sum_of(address);
    case EFFECT_MASK:
        return masked(prologue, instruction);
    default:
        return (Contents){0};
    }
}

static void execute(Prologue *prologue, const Instruction *instruction)
{
    int stack_pointer = prologue->arch->dwarf_stack_pointer;
    const Operand *to = &instruction->to;
    Contents result = result_of(prologue, instruction);
    Address top, address;
    bool has_stack = as_address(&prologue->registers[stack_pointer], &top);
    if (address_of(prologue, to, &address))
        store(prologue, address, to->size, &result);

    uint64_t lost = instruction->written;
    if (instruction->flow == FLOW_CALL)
        lost = prologue->arch->call_clobbers;
    for (int i = 0; i < MOST_TRACKED_REGISTERS; i++)
        if (lost >> i & 1)
            prologue->registers[i] = (Contents){0};

    if (instruction->effect == EFFECT_PUSH && has_stack) {
        top.offset -= WORD;
        store(prologue, top, WORD, &result);
        prologue->registers[stack_pointer] = sum_of(top);
    }
    if (to->kind == OPERAND_REGISTER && to->base != NO_REGISTER)
        memcpy(&prologue->registers[to->base], &result,
               MIN(to->size, WIDEST_REGISTER) * sizeof(Origin));
}

const Prologue *prologue_follow(Binary *binary, Arena *arena, uint64_t start, uint64_t end)
{
    Prologue *prologue = NEW(arena, Prologue, .arena = arena, .arch = binary->system->arch,
                             .next_base = MOST_TRACKED_REGISTERS);
    for (int i = 0; i < MOST_TRACKED_REGISTERS; i++)
        prologue->registers[i] = sum_of((Address){.base = i});
    if (end - start > LONGEST_PROLOGUE)
        return NULL;

    Instruction instruction;
    for (uint64_t at = start; at < end; at = instruction.end) {
        if (!code_instruction_at(binary, at, &instruction))
            return NULL;
        if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_CALL)
            return NULL;
        execute(prologue, &instruction);
    }
    return prologue;
}

// A piece for the `size` bytes that lay side by side from `first` on.
static bool piece_of_run(const Prologue *prologue, const Origin *first, size_t size, Piece *piece)
{
    Arena *arena = prologue->arena;
    const Register *base = arch_dwarf_register(prologue->arch, first->base);
    if (!base)
        return false;
    if (first->kind == ORIGIN_LOADED) {
        *piece = piece_in_memory(arena, base->offset, first->offset, size);
        return true;
    }

    *piece = piece_of_context(arena, base->offset, WORD);
    piece->size = size;
    if (first->offset)
        piece_add_offset(arena, piece, first->offset);
    if (first->index) {
        piece_add(arena, piece, STEP_CONSTANT, 8LL * first->index);
        piece_add(arena, piece, STEP_SHIFT_RIGHT, 0);
    }
    return true;
}

static bool add_bytes(const Prologue *prologue, const Origin *bytes, size_t size, size_t offset,
                      Parameter *variable)
{
    for (size_t at = 0, length; at < size; at += length) {
        Piece piece;
        length = run_length(bytes + at, size - at);
        if (length && piece_of_run(prologue, bytes + at, length, &piece)) {
            PUSH(prologue->arena, variable->pieces, piece);
            continue;
        }

        length = 1;
        if (!type_is_padding(variable->type, offset + at, length))
            return false;
        parameter_add_padding(prologue->arena, variable, length);
    }
    return true;
}

static bool register_contents(const Prologue *prologue, const Step *step, Contents *contents)
{
    const Register *found = arch_register_at(prologue->arch, step->operand);
    if (step->kind != STEP_CONTEXT || found->dwarf == prologue->arch->dwarf_return_address)
        return false;
    *contents = prologue->registers[found->dwarf];
    return true;
}

// Whether it is a value that is computed from registers which the prologue has left alone.
static bool is_untouched(const Prologue *prologue, const Piece *piece)
{
    EACH (step, piece->steps) {
        Contents contents;
        Address sum;
        if (step->kind == STEP_LOAD)
            return false;
        if (step->kind != STEP_CONTEXT)
            continue;
        if (!register_contents(prologue, step, &contents) || !as_address(&contents, &sum) ||
            sum.offset || sum.base != arch_register_at(prologue->arch, step->operand)->dwarf)
            return false;
    }
    return !piece->in_memory;
}

// Works out a register, followed by any number of additions and loads.
static bool evaluate(const Prologue *prologue, const Piece *piece, Contents *value)
{
    if (!register_contents(prologue, piece->steps.at, value))
        return false;

    const Step *end = piece->steps.at + piece->steps.count;
    for (const Step *step = piece->steps.at + 1; step < end; step++) {
        bool adds = step->kind == STEP_CONSTANT && step + 1 < end && step[1].kind == STEP_ADD;
        Address address;
        if (adds && !step->operand) {
            step++;
        } else if (adds && as_address(value, &address)) {
            address.offset += step++->operand;
            *value = sum_of(address);
        } else if (step->kind == STEP_LOAD && step->size == WORD && as_address(value, &address)) {
            load(prologue, address, WORD, value->bytes);
        } else {
            return false;
        }
    }
    return true;
}

static bool rewind_piece(const Prologue *prologue, const Piece *piece, size_t offset, size_t size,
                         Parameter *variable)
{
    if (is_untouched(prologue, piece)) {
        PUSH(prologue->arena, variable->pieces, *piece);
        return true;
    }

    Contents value;
    if (!evaluate(prologue, piece, &value))
        return false;
    if (!piece->in_memory)
        return add_bytes(prologue, value.bytes, size, offset, variable);

    Address address;
    if (as_address(&value, &address) && size <= LARGEST_COPY) {
        Origin *bytes = arena_alloc(prologue->arena, size * sizeof *bytes);
        load(prologue, address, size, bytes);
        return add_bytes(prologue, bytes, size, offset, variable);
    }

    // The caller passed its address, or it is large and lies where the caller put it.
    Piece target;
    if (run_length(value.bytes, WORD) < WORD || !piece_of_run(prologue, value.bytes, WORD, &target))
        return false;
    if (value.bytes->kind == ORIGIN_SUM && load_byte(prologue, address).kind != ORIGIN_LOADED)
        return false;
    if (target.in_memory)
        piece_add(prologue->arena, &target, STEP_LOAD, 0);
    target.in_memory = true;
    target.size = size;
    PUSH(prologue->arena, variable->pieces, target);
    return true;
}

bool prologue_rewind(const Prologue *prologue, Parameter *variable)
{
    Parameter rewound = {.name = variable->name, .type = variable->type, .space = variable->space};
    size_t offset = 0;
    EACH (piece, variable->pieces) {
        size_t size = piece->size ? piece->size : variable->type->size;
        if (!rewind_piece(prologue, piece, offset, size, &rewound))
            return false;
        offset += size;
    }
    *variable = rewound;
    return true;
}
