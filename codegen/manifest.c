// Adds to the manifest what the code refers to: storages, constant data and counters.
#include <sys/param.h>

#include "codegen/gen.h"

// The ring is allocated and zeroed at start-up, which takes about a millisecond for 4 MiB.
enum { SMALLEST_RING = 64 * PAGE, LARGEST_RING = 32 << 20 };

int gen_storage(Gen *gen, Storage storage)
{
    PUSH(gen->arena, gen->program->storages, storage);
    return (int)gen->program->storages.count - 1;
}

int gen_shared_storage(Gen *gen, Storage storage)
{
    const int *known = table_get(&gen->shared, storage.name);
    if (!known) {
        known = NEW(gen->arena, int, gen_storage(gen, storage));
        *table_place(gen->arena, &gen->shared, storage.name) = (void *)known;
    }
    return *known;
}

Ref storage_map(Gen *gen, int storage)
{
    return ir_symbol(gen, arena_printf(gen->arena, STORAGE_SYMBOL "%d", storage));
}

Ref storage_data(Gen *gen, int storage)
{
    return ir_symbol(gen, arena_printf(gen->arena, DATA_SYMBOL "%d", storage));
}

Ref gen_state(Gen *gen, size_t offset)
{
    return ir_at(gen, storage_data(gen, STORAGE_STATE), offset);
}

Ref gen_constant_data(Gen *gen, const char *name, const void *bytes, size_t size)
{
    return storage_data(gen, gen_shared_storage(gen, (Storage){name, BPF_MAP_TYPE_ARRAY, 4, size, 1,
                                                               BPF_F_RDONLY_PROG, bytes}));
}

Ref gen_zeros(Gen *gen, size_t size)
{
    return gen_constant_data(gen, arena_printf(gen->arena, "zeros_%zu", size), NULL, size);
}

// finish_manifest fills it, once every name is known.
Ref gen_names(Gen *gen)
{
    return gen_constant_data(gen, "names", NULL, 0);
}

Ref gen_name(Gen *gen, const char *text)
{
    return word(gen, names_intern(gen->program->names, text));
}

int gen_counter(Gen *gen, Counter counter)
{
    // A map has one counter of each kind, however many statements can fill it.
    bool of_map = counter.subject && strchr("@$", *counter.subject);
    const char *identity = arena_printf(
        gen->arena, "%s %s %p %u", counter.message, of_map ? counter.subject : "",
        of_map ? NULL : (const void *)counter.span.source, of_map ? 0 : counter.span.start);
    void **place = table_place(gen->arena, &gen->shared, identity);
    if (!*place) {
        *place = NEW(gen->arena, int, (int)gen->program->counters.count);
        PUSH(gen->arena, gen->program->counters, counter);
    }
    return *(int *)*place;
}

void gen_count(Gen *gen, Counter counter)
{
    size_t offset = offsetof(State, counters) + 8 * (size_t)gen_counter(gen, counter);
    ir_atomic(gen, LLVMAtomicRMWBinOpAdd, gen_state(gen, offset), word(gen, 1));
}

void gen_count_if(Gen *gen, Ref condition, Counter counter)
{
    Block after = ir_if(gen, condition);
    gen_count(gen, counter);
    ir_end(gen, after);
}

static uint32_t ring_size(const Gen *gen)
{
    uint64_t pages = gen->program->config.perf_rb_pages;
    uint64_t wanted =
        pages ? pages * PAGE : MAX(SMALLEST_RING, MIN(gen->record_bytes, LARGEST_RING));
    uint32_t size = PAGE;
    while (size < wanted)
        size *= 2;
    return size;
}

void finish_manifest(Gen *gen)
{
    Program *program = gen->program;
    program->storages.at[STORAGE_STATE].value_size = sizeof(State) + 8 * program->counters.count;
    program->storages.at[STORAGE_RING].entries = ring_size(gen);
    const int *names = table_get(&gen->shared, "names");
    if (names) {
        const Text *block = &program->names->block;
        program->storages.at[*names].value_size = block->length;
        program->storages.at[*names].contents = arena_copy(gen->arena, block->bytes, block->length);
    }
}
