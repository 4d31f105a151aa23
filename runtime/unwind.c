// Unwinds a copy of a user stack with the call frame information in .eh_frame.
#include <dwarf.h>
#include <stdlib.h>

#include "runtime/symbols.h"
#include "system/code.h"

enum { MOST_REGISTERS = 33, DEEPEST_EXPRESSION = 16 };

typedef struct {
    uint64_t registers[MOST_REGISTERS]; // by DWARF number
    uint64_t frame_address;
    const char *memory;
    uint64_t base, size;
} Machine;

static bool load(const Machine *machine, uint64_t *word)
{
    uint64_t offset = *word - machine->base;
    if (machine->size < 8 || offset > machine->size - 8)
        return false;
    memcpy(word, machine->memory + offset, 8);
    return true;
}

static bool push(const Machine *machine, const Dwarf_Op *op, uint64_t *value)
{
    if (op->atom == DW_OP_call_frame_cfa)
        *value = machine->frame_address;
    else if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31)
        *value = op->atom - DW_OP_lit0;
    else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
        *value = machine->registers[op->atom - DW_OP_breg0] + op->number;
    else if ((op->atom == DW_OP_bregx || op->atom == DW_OP_regx) && op->number < MOST_REGISTERS)
        *value = machine->registers[op->number] + (op->atom == DW_OP_bregx ? op->number2 : 0);
    else
        return false;
    return true;
}

// These are all that compilers and linkers use, for PLT entries and signal frames.
static bool combine(uint8_t atom, uint64_t *left, uint64_t right)
{
    const uint64_t results[] = {*left + right, *left & right, (int64_t)*left >= (int64_t)right,
                                *left << (right & 63)};
    static const uint8_t atoms[] = {DW_OP_plus, DW_OP_and, DW_OP_ge, DW_OP_shl};
    const uint8_t *found = memchr(atoms, atom, sizeof atoms);
    *left = found ? results[found - atoms] : 0;
    return found;
}

static bool evaluate(const Machine *machine, const Dwarf_Op *ops, size_t count, uint64_t *result)
{
    uint64_t stack[DEEPEST_EXPRESSION + 1] = {0}, *top = stack;
    for (const Dwarf_Op *op = ops; op < ops + count; op++) {
        if (top < stack + DEEPEST_EXPRESSION && push(machine, op, top + 1))
            top++;
        else if (op->atom == DW_OP_plus_uconst)
            *top += op->number;
        else if (op->atom == DW_OP_deref ? !load(machine, top)
                                         : op->atom != DW_OP_stack_value &&
                                               (--top <= stack || !combine(op->atom, top, top[1])))
            return false;
    }
    *result = *top;
    return count;
}

static bool recover(const Machine *machine, Dwarf_Frame *frame, int number, uint64_t *value)
{
    Dwarf_Op room[3], *ops;
    size_t count;
    if (dwarf_frame_register(frame, number, room, &ops, &count) ||
        !evaluate(machine, ops, count, value))
        return false;
    return ops[count - 1].atom == DW_OP_stack_value || ops[count - 1].atom == DW_OP_regx ||
           load(machine, value);
}

// Moves the machine to the caller's frame. `*interrupted` says that it did not make a call.
static bool step(const Arch *arch, Machine *machine, const Placed *placed, bool *interrupted)
{
    Dwarf_Frame *frame = code_frame_at(placed->binary, placed->address - !*interrupted);
    if (!frame)
        return false;
    Dwarf_Op *ops;
    size_t count;
    bool has_caller = !dwarf_frame_cfa(frame, &ops, &count) &&
                      evaluate(machine, ops, count, &machine->frame_address);
    Machine caller = *machine;
    caller.registers[arch->dwarf_stack_pointer] = machine->frame_address;
    for (int number = 0; has_caller && number <= arch->dwarf_return_address; number++) {
        uint64_t value;
        if (recover(machine, frame, number, &value))
            caller.registers[number] = value;
        else if (number == arch->dwarf_return_address)
            has_caller = false;
    }
    dwarf_frame_info(frame, NULL, NULL, interrupted);
    free(frame);
    *machine = caller;
    return has_caller;
}

ReturnAddresses unwind(Symbolizer *symbolizer, Arena *arena, const StackHeader *raw, size_t most)
{
    const Arch *arch = symbolizer->system->arch;
    const char *registers = (const char *)(raw + 1);
    ReturnAddresses addresses = {0};
    if (raw->bytes < arch->registers_size)
        return addresses;
    Machine machine = {.memory = registers + arch->registers_size,
                       .size = raw->bytes - arch->registers_size};
    for (size_t i = 0; i < arch->register_count; i++)
        if (arch->registers[i].dwarf >= 0)
            memcpy(&machine.registers[arch->registers[i].dwarf],
                   registers + arch->registers[i].offset, 8);
    machine.base = machine.registers[arch->dwarf_stack_pointer];
    Placed placed;
    bool interrupted = true;
    do
        PUSH(arena, addresses, machine.registers[arch->dwarf_return_address]);
    while (addresses.count < most &&
           spaces_find(symbolizer->spaces, raw, LAST(addresses), &placed) && placed.binary &&
           step(arch, &machine, &placed, &interrupted) &&
           machine.registers[arch->dwarf_return_address]);
    return addresses;
}
