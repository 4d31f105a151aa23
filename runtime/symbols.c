#include "runtime/symbols.h"

#include <sys/param.h>

#include "runtime/progress.h"
#include "system/demangle.h"
#include "system/dwarf.h"

// Marks a dw_ustack value that already holds return addresses.
enum { UNWOUND = 1U << 30 };

Symbolizer *symbolizer_new(System *system)
{
    return NEW(system->arena, Symbolizer, .system = system, .spaces = spaces_new(system),
               .kernel = kernel_symbols_new(system));
}

// A return address belongs to the call before it, which may be its function's last instruction.
static StackFrames *look_up(Arena *arena, const Config *config, const Placed *placed,
                            bool is_return_address)
{
    StackFrames *frames = arena_alloc(arena, sizeof *frames);
    Progress *progress = placed->binary->symbols_read ? NULL : progress_begin("Reading symbols");
    uint64_t inside = placed->address - is_return_address;
    const Symbol *symbol = binary_symbol_at(placed->binary, inside);
    DebugInfo *debug = config->show_debug_info && symbol ? debug_info(placed->binary) : NULL;
    SourceFrames sources = debug ? debug_frames_at(debug, arena, inside) : (SourceFrames){0};
    progress_end(progress);
    StackFrame frame = {.offset = symbol ? placed->address - symbol->address : 0};
    if (symbol)
        frame.name = config->cpp_demangle ? demangle(arena, symbol->name) : symbol->name;
    EACH (source, sources) {
        frame.file = source->file;
        frame.line = source->line;
        if (source->function)
            PUSH(arena, *frames,
                 {.name = source->function,
                  .file = source->file,
                  .line = source->line,
                  .is_inlined = true});
    }
    PUSH(arena, *frames, frame);
    return frames;
}

static StackFrame kernel_frame(Symbolizer *symbolizer, Arena *arena, const StackHeader *owner,
                               uint64_t address, bool is_return_address)
{
    StackFrame frame = {.address = address};
    KernelSymbol symbol;
    if (kernel_symbols_find(symbolizer->kernel, arena, owner->image >> EPOCH_SHIFT,
                            address - is_return_address, &symbol)) {
        frame.name = arena_strdup(arena, symbol.name);
        frame.offset = address - symbol.address;
    }
    return frame;
}

void symbolize(Symbolizer *symbolizer, const Config *config, const StackHeader *owner,
               uint64_t address, bool is_return_address, Arena *arena, StackFrames *frames)
{
    if ((int64_t)address < 0) {
        PUSH(arena, *frames, kernel_frame(symbolizer, arena, owner, address, is_return_address));
        return;
    }

    Placed placed = {0};
    if (!owner->pid || !spaces_find(symbolizer->spaces, owner, address, &placed) ||
        !placed.binary) {
        PUSH(arena, *frames, {.address = address, .module = placed.path});
        return;
    }

    Binary *binary = placed.binary;
    uint64_t key = placed.address * 2 + is_return_address;
    StackFrames *known = table_get_bytes(&binary->frames, &key, sizeof key);
    if (!known) {
        known = look_up(binary->arena, config, &placed, is_return_address);
        *table_place_bytes(binary->arena, &binary->frames, NEW(binary->arena, uint64_t, key),
                           sizeof key) = known;
    }
    EACH (frame, *known) {
        PUSH(arena, *frames, *frame);
        LAST(*frames).address = address;
        LAST(*frames).module = placed.path;
    }
}

ReturnAddresses stack_addresses(Symbolizer *symbolizer, Arena *arena, const Type *type,
                                const void *stack)
{
    const StackHeader *header = stack;
    if (type->is_unwound && !(header->bytes & UNWOUND))
        return unwind(symbolizer, arena, header, type->count);
    size_t count = MIN((header->bytes & ~UNWOUND) / 8, type->count);
    return (ReturnAddresses){(uint64_t *)(header + 1), count, count};
}

StackFrames stack_frames(Symbolizer *symbolizer, const Config *config, Arena *arena,
                         const Type *type, const void *stack)
{
    StackFrames frames = {0};
    ReturnAddresses addresses = stack_addresses(symbolizer, arena, type, stack);
    EACH (address, addresses)
        symbolize(symbolizer, config, stack, *address, address != addresses.at, arena, &frames);
    return frames;
}

void stack_unwind_in_place(Symbolizer *symbolizer, const Type *type, void *stack)
{
    Arena *arena = arena_new();
    StackHeader *header = stack;
    ReturnAddresses addresses = stack_addresses(symbolizer, arena, type, stack);
    header->bytes = UNWOUND | 8 * addresses.count;
    if (addresses.count)
        memmove(header + 1, addresses.at, 8 * addresses.count);
    memset((uint64_t *)(header + 1) + addresses.count, 0,
           type->size - sizeof *header - 8 * addresses.count);
    arena_free(arena);
}
