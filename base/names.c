#include "base/names.h"

static void release(void *names)
{
    text_free(&((Names *)names)->block);
}

Names *names_new(Arena *arena)
{
    Names *names = NEW(arena, Names, .arena = arena);
    text_char(&names->block, '\0');
    arena_defer(arena, release, names);
    return names;
}

uint32_t names_intern(Names *names, const char *name)
{
    const uint32_t *known = table_get(&names->offsets, name);
    if (known || !*name)
        return known ? *known : 0;
    uint32_t offset = names->block.length;
    text_append(&names->block, name, strlen(name) + 1);
    *table_place(names->arena, &names->offsets, arena_strdup(names->arena, name)) =
        NEW(names->arena, uint32_t, offset);
    return offset;
}

const char *names_text(const Names *names, uint64_t number)
{
    return number < names->block.length ? names->block.bytes + number : "";
}
