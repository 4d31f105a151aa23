#include "system/code.h"

#include <dwarf.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/text.h"
#include "system/go_table.h"

// The longest that Go's check of the stack is, in instructions.
enum { LONGEST_STACK_CHECK = 6 };

const char *code_problem(System *system)
{
    const char *problem = NULL;
    if (!system->decoder)
        system->decoder = decoder_new(system->arena, &problem);
    return problem ? JOIN(system->arena, "probing a user program needs Zydis: ", problem) : NULL;
}

// The table of .eh_frame_hdr, in the one encoding that linkers use for it.
typedef struct {
    uint8_t version, frames_encoding, count_encoding, table_encoding;
    int32_t frames;
    uint32_t count;
} FrameIndex;

typedef struct {
    int32_t start, description; // from the start of the index
} FrameIndexEntry;

typedef struct {
    uint32_t length, parent;
    int32_t start; // from this field
    uint32_t size;
} FrameDescription;

static bool extent_by_frames(Binary *binary, uint64_t address, Extent *extent)
{
    GElf_Phdr segment;
    FrameIndex index;
    if (!binary_segment(binary, PT_GNU_EH_FRAME, &segment) ||
        !binary_read(binary, segment.p_vaddr, &index, sizeof index) ||
        index.table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
        return false;

    FrameIndexEntry entry, found = {0};
    for (size_t low = 0, high = index.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        uint64_t at = segment.p_vaddr + sizeof index + middle * sizeof entry;
        if (!binary_read(binary, at, &entry, sizeof entry))
            return false;
        if (segment.p_vaddr + entry.start <= address) {
            found = entry;
            low = middle + 1;
        } else {
            high = middle;
        }
    }

    FrameDescription description;
    uint64_t at = segment.p_vaddr + found.description, start = segment.p_vaddr + found.start;
    if (!binary_read(binary, at, &description, sizeof description) ||
        at + offsetof(FrameDescription, start) + description.start != start)
        return false;
    *extent = (Extent){.start = start, .end = start + description.size};
    return address >= extent->start && address < extent->end;
}

bool code_extent_at(Binary *binary, uint64_t address, Extent *extent)
{
    if (!binary_is_code(binary, address))
        return false;

    const Symbol *symbol = binary_symbol_at(binary, address);
    if (!symbol || !symbol->is_function || !symbol->size)
        return extent_by_frames(binary, address, extent);
    *extent = (Extent){.start = symbol->address, .end = symbol->address + symbol->size};
    return true;
}

bool code_instruction_at(Binary *binary, uint64_t address, Instruction *instruction)
{
    size_t size;
    const void *bytes = binary_bytes(binary, address, &size);
    return bytes && !code_problem(binary->system) &&
           decode(binary->system->decoder, binary->is_32_bit, bytes, size, address, instruction);
}

bool code_decode(Binary *binary, Arena *arena, Extent extent, Instructions *instructions)
{
    size_t size;
    const char *bytes = binary_bytes(binary, extent.start, &size);
    if (!bytes || code_problem(binary->system))
        return false;
    size = MIN(size, extent.end - extent.start);

    Instruction instruction;
    for (size_t at = 0; at < size; at = instruction.end - extent.start) {
        if (!decode(binary->system->decoder, binary->is_32_bit, bytes + at, size - at,
                    extent.start + at, &instruction))
            return false;
        PUSH(arena, *instructions, instruction);
    }
    return true;
}

Dwarf_Frame *code_frame_at(Binary *binary, uint64_t address)
{
    Dwarf_Addr bias;
    Dwarf_Frame *frame = NULL;
    if (dwarf_cfi_addrframe(dwfl_module_eh_cfi(binary->module, &bias), address, &frame) &&
        dwarf_cfi_addrframe(dwfl_module_dwarf_cfi(binary->module, &bias), address, &frame))
        return NULL;
    return frame;
}

bool code_has_frame_at(Binary *binary, uint64_t address)
{
    const Arch *arch = binary->system->arch;
    Dwarf_Frame *frame = binary->is_32_bit ? NULL : code_frame_at(binary, address);
    if (!frame)
        return false;

    Dwarf_Op *ops;
    size_t count;
    bool is_bare = !dwarf_frame_cfa(frame, &ops, &count) && count == 1 &&
                   ops->atom == DW_OP_bregx && (int)ops->number == arch->dwarf_stack_pointer &&
                   (int)ops->number2 == arch->return_address_size;
    free(frame);
    return !is_bare;
}

// The check branches to code that saves the registers, grows the stack, and jumps to the start.
static bool grows_stack(Binary *binary, uint64_t address)
{
    Instruction instruction;
    while (code_instruction_at(binary, address, &instruction) && instruction.flow == FLOW_NEXT)
        address = instruction.end;

    GoFunction callee;
    return code_instruction_at(binary, address, &instruction) && instruction.flow == FLOW_CALL &&
           go_function_at(binary, instruction.target, &callee) &&
           starts_with(callee.name, "runtime.morestack");
}

uint64_t code_entry(Binary *binary, uint64_t start)
{
    uint64_t entry = start;
    Instruction instruction = {.end = start};
    for (int i = 0; go_table(binary) && i < LONGEST_STACK_CHECK; i++) {
        if (!code_instruction_at(binary, instruction.end, &instruction))
            break;
        if (instruction.flow == FLOW_BRANCH && grows_stack(binary, instruction.target))
            entry = instruction.end;
        else if (instruction.flow != FLOW_NEXT)
            break;
    }
    return entry;
}

uint64_t code_live_registers(Binary *binary, uint64_t address)
{
    enum { LONGEST_LOOK = 256 };
    uint64_t live = 0, overwritten = 0;
    Instruction instruction = {.end = address};
    for (int i = 0; i < LONGEST_LOOK && code_instruction_at(binary, instruction.end, &instruction);
         i++) {
        live |= instruction.read & ~overwritten;
        overwritten |= instruction.written;
        if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_BRANCH)
            break;
    }
    return live;
}

static bool is_jumped_into(Binary *binary, uint64_t after, uint64_t last)
{
    Extent extent;
    if (!code_extent_at(binary, after, &extent) || last >= extent.end)
        return true;

    Arena *scratch = arena_new();
    Instructions instructions = {0};
    bool is_target = !code_decode(binary, scratch, extent, &instructions);
    EACH (instruction, instructions)
        is_target |= instruction->target > after && instruction->target <= last;
    arena_free(scratch);
    return is_target;
}

bool code_settle(Binary *binary, uint64_t *address)
{
    Instruction instruction = {.end = *address};
    do {
        if (!code_instruction_at(binary, instruction.end, &instruction))
            return false;
    } while (instruction.is_unprobeable && instruction.changes_no_integer);

    if (instruction.is_unprobeable)
        return false;
    if (instruction.address != *address && is_jumped_into(binary, *address, instruction.address))
        return false;
    *address = instruction.address;
    return true;
}

// Running a resolver would run the file's code as root. But it has to spell out the address of each
// function that it may choose, and only the chosen one is ever called.
Addresses code_implementations(Binary *binary, Arena *arena, uint64_t resolver)
{
    Addresses found = {0};
    Extent extent;
    Instructions instructions = {0};
    if (!code_extent_at(binary, resolver, &extent) ||
        !code_decode(binary, arena, extent, &instructions))
        return found;

    EACH (instruction, instructions) {
        // As the C library's gettimeofday does, to look in the vDSO.
        if (instruction->flow == FLOW_CALL && !instruction->target &&
            !binary_import_at(binary, instruction->reference))
            return (Addresses){0};

        uint64_t address = instruction->reference;
        if (instruction->from.kind == OPERAND_CONSTANT && binary->is_relocatable)
            continue;
        const Import *import = binary_import_at(binary, address);
        const Symbol *exported = import && import->name ? binary_find(binary, import->name) : NULL;
        if (import)
            address = exported ? exported->address : import->address;

        bool is_new = instruction->flow == FLOW_NEXT;
        EACH (earlier, found)
            is_new &= *earlier != address;
        if (is_new && code_extent_at(binary, address, &extent) && extent.start == address)
            PUSH(arena, found, address);
    }
    return found;
}

static bool is_used_near(Binary *binary, Arena *arena, const Symbol *variable, uint64_t place)
{
    Extent extent;
    Instructions instructions = {0};
    if (code_extent_at(binary, place, &extent))
        code_decode(binary, arena, extent, &instructions);

    EACH (instruction, instructions)
        if (instruction->reference - variable->address < MAX(variable->size, 1))
            return true;
    return false;
}

// Of several variables with one name, the code means the one whose address it has.
static const char *choose_variable(Binary *binary, Arena *arena, const char *name, uint64_t place,
                                   const Symbol **chosen)
{
    VEC(const Symbol *) namesakes = {0};
    EACH (symbol, *binary_symbols(binary))
        if (same(symbol->name, name) &&
            (!namesakes.count || LAST(namesakes)->address != symbol->address))
            PUSH(arena, namesakes, symbol);
    if (!namesakes.count)
        return arena_printf(arena, "the binary has no symbol '%s'", name);

    size_t used = 0;
    EACH (symbol, namesakes) {
        if (namesakes.count == 1 || is_used_near(binary, arena, *symbol, place)) {
            *chosen = *symbol;
            used++;
        }
    }
    if (used == 1)
        return NULL;
    return arena_printf(arena,
                        "%zu symbols are called '%s', and the probed function does not show which "
                        "it means",
                        namesakes.count, name);
}

const char *code_variable(Binary *binary, Arena *arena, const char *name, uint64_t place,
                          const Symbol **symbol, Piece *address)
{
    *symbol = NULL;
    const char *problem = choose_variable(binary, arena, name, place, symbol);

    // A program that uses a library's variable gets a copy, and the library's own is then dead.
    const Import *import = binary_import_named(binary, name);
    if (*symbol && ((*symbol)->is_function || !(*symbol)->is_global))
        import = NULL;
    if (problem && (*symbol || !import))
        return problem;

    uint64_t wanted = import ? import->slot : (*symbol)->address;
    if (binary->is_relocatable) {
        // The instruction pointer shows where the file was loaded.
        piece_add(arena, address, STEP_CONTEXT, binary->system->arch->instruction_pointer);
        piece_add_offset(arena, address, (int64_t)(wanted - place));
    } else {
        piece_add(arena, address, STEP_CONSTANT, (int64_t)wanted);
    }
    if (import)
        piece_add(arena, address, STEP_LOAD, 0);
    return NULL;
}
