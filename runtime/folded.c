// Folded stacks: a line for each key, with its frames from the outermost in, and then its count.
#include "runtime/output.h"

typedef struct {
    Output *output;
    Arena *arena;
    Text line;
    bool marks;
} Folder;

// A frame cannot hold the separator or a line break.
static void add_frame(Folder *folder, char mark, const char *name)
{
    if (folder->line.length)
        text_char(&folder->line, ';');
    if (folder->marks)
        text_char(&folder->line, mark);
    for (; *name; name++)
        text_append(&folder->line, *name == ';' ? ":" : ((unsigned char)*name < ' ' ? " " : name),
                    1);
}

// Adds the parts of a key that are stacks of one kind, or with SPACE_ANY those that are no stacks.
static void add_parts(Folder *folder, const Type *type, const char *data, Space space)
{
    const Renderer *renderer = &folder->output->renderer;
    if (type->kind == TY_TUPLE) {
        EACH (field, type->fields)
            add_parts(folder, field->type, data + field->offset, space);
    } else if (type->kind == TY_STACK && type->space == space) {
        StackFrames frames =
            stack_frames(renderer->symbolizer, renderer->config, folder->arena, type, data);
        for (size_t i = frames.count; i--;)
            add_frame(folder, space == SPACE_USER ? 'u' : 'k',
                      frames.at[i].name ? frames.at[i].name : "[unknown]");
    } else if (type->kind != TY_STACK && space == SPACE_ANY) {
        Text text = {0};
        render(renderer, &plain_style, &text, type, data);
        add_frame(folder, '-', text_finish(&text, folder->arena));
    }
}

static bool has_stack(const Type *type)
{
    if (type->kind == TY_TUPLE)
        EACH (field, type->fields)
            if (has_stack(field->type))
                return true;
    return type->kind == TY_STACK;
}

typedef struct {
    const char *frames;
    uint64_t count;
} Line;

bool fold_stacks(Output *output, Arena *arena, const MapView *view, Text *out, bool marks)
{
    const Summary *summary = summary_of(view->value);
    if (!view->key || !has_stack(view->key) ||
        (view->value->kind != TY_INT && view->value->kind != TY_AGGREGATE) ||
        summary->shape != SHAPE_NUMBER)
        return false;
    // Without offsets and process ids, many keys give the same line.
    Table by_frames = {0};
    VEC(Line *) lines = {0};
    EACH (row, view->rows) {
        Folder folder = {output, arena, {0}, marks};
        const Space order[] = {SPACE_ANY, SPACE_USER, SPACE_KERNEL};
        for (size_t i = 0; i < COUNT_OF(order); i++)
            add_parts(&folder, view->key, row->key, order[i]);
        if (!folder.line.length)
            add_frame(&folder, '-', "[empty]");
        const char *frames = text_finish(&folder.line, arena);
        void **place = table_place(arena, &by_frames, frames);
        if (!*place)
            PUSH(arena, lines, *place = NEW(arena, Line, frames, 0));
        uint64_t room;
        Argument number = row_number(view, row, &room);
        ((Line *)*place)->count += read_integer(number.type, number.data);
    }
    EACH (line, lines)
        text_printf(out, "%s %ld\n", (*line)->frames, (int64_t)(*line)->count);
    return true;
}
