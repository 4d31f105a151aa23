#include "runtime/output.h"

#include <errno.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "runtime/writer.h"

enum { FLUSH_SIZE = 64 << 10, LINES_PER_SECOND = 100 };

const OutputFormat *output_format_named(const char *name)
{
    static const OutputFormat *const formats[] = {&text_format, &json_format, &folded_format,
                                                  &flamegraph_format};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (same(formats[i]->name, name))
            return formats[i];
    return NULL;
}

static void own_up(Output *output)
{
    uint64_t count = output->not_shown;
    output->not_shown = 0;
    if (count)
        output_printf(output, "not_shown",
                      "(%lu more line%s not shown; a file or a pipe gets them all)\n", count,
                      count == 1 ? "" : "s");
}

static void start_second(Output *output)
{
    uint64_t second = system_clock(CLOCK_MONOTONIC_COARSE) / 1000000000;
    if (second == output->second || output->is_muted)
        return;
    output->second = second;
    output->lines_this_second = 0;
    own_up(output);
}

bool output_admits(Output *output, bool is_default_line)
{
    if (!output->renderer.for_terminal || !(is_default_line || output->limits_everything))
        return true;
    start_second(output);
    bool admitted = !output->is_muted && output->lines_this_second++ < LINES_PER_SECOND;
    output->not_shown += !admitted;
    return admitted;
}

void output_printf(Output *output, const char *kind, const char *format, ...)
{
    Arena *arena = arena_new();
    va_list arguments;
    va_start(arguments, format);
    const char *text = arena_vprintf(arena, format, arguments);
    va_end(arguments);
    output->format->message(output, kind, text, strlen(text));
    arena_free(arena);
}

static bool unwind_stacks(Output *output, const Type *type, char *data)
{
    bool any = type->kind == TY_STACK && type->is_unwound;
    if (any && data)
        stack_unwind_in_place(output->renderer.symbolizer, type, data);
    if (type->kind == TY_TUPLE)
        EACH (field, type->fields)
            any |= unwind_stacks(output, field->type, data ? data + field->offset : NULL);
    return any;
}

static bool has_later_epoch(const Type *type, const char *data)
{
    if (type->kind == TY_STACK || same(type->name, "ksym") || same(type->name, "usym"))
        return ((const StackHeader *)data)->image >> EPOCH_SHIFT;
    if (type->kind == TY_TUPLE)
        EACH (field, type->fields)
            if (has_later_epoch(field->type, data + field->offset))
                return true;
    return false;
}

// One stack is several keys to the kernel if it was seen in several epochs, or if the key is raw
// memory that is yet to be unwound.
static bool has_split_keys(Output *output, const MapView *view)
{
    if (!view->key || type_is_scalar(view->key))
        return false;
    if (unwind_stacks(output, view->key, NULL))
        return true;

    EACH (row, view->rows)
        if (has_later_epoch(view->key, row->key))
            return true;
    return false;
}

// Of values that were assigned, each different one keeps a row.
static void merge_split_keys(Output *output, Arena *arena, MapView *view)
{
    Table rows = {0};
    Text identity = {0};
    size_t kept = 0;
    EACH (row, view->rows) {
        unwind_stacks(output, view->key, (char *)row->key);
        render(&output->renderer, &json_style, &identity, view->key, row->key);
        if (!view->is_additive)
            render(&output->renderer, &json_style, &identity, view->value, row->value);

        void **place = table_place(arena, &rows, text_finish(&identity, arena));
        if (*place && (!view->is_additive || map_view_merge(view, *place, row->value)))
            continue;
        *place = row->value;
        view->rows.at[kept++] = *row;
    }
    view->rows.count = kept;
}

void output_map(Output *output, Arena *arena, MapView *view)
{
    if (has_split_keys(output, view))
        merge_split_keys(output, arena, view);
    map_view_sort(arena, view);
    output->format->map(output, arena, view);
}

void output_loss(Output *output, const Loss *loss)
{
    output->format->loss(output, loss);
    output_end_turn(output);
}

static bool can_stall(int fd)
{
    struct stat status;
    return !fstat(fd, &status) && !S_ISREG(status.st_mode);
}

void output_begin_background(Output *output)
{
    output->output_can_stall = can_stall(output->fd);
    output->errors_can_stall = can_stall(STDERR_FILENO);
    output->writer = writer_open(output->fd);
}

void output_end_background(Output *output)
{
    int error = output->writer ? writer_close(output->writer) : 0;
    output->writer = NULL;
    if (!output->error)
        output->error = error;
}

bool output_has_room(const Output *output)
{
    return !output->writer || writer_has_room(output->writer);
}

void output_remark(Output *output, const char *bytes, size_t length)
{
    output_make_room(output);
    if (output->writer && output->errors_can_stall)
        writer_add(output->writer, STDERR_FILENO, bytes, length);
    else
        write_all(STDERR_FILENO, bytes, length);
}

void output_make_room(Output *output)
{
    if (output->make_room)
        output->make_room(output->context);
    write_all(STDERR_FILENO, output->banner.bytes, output->banner.length);
    text_free(&output->banner);
}

void output_flush(Output *output)
{
    if (!output->pending.length || output->is_held)
        return;
    output_make_room(output);
    if (output->writer && output->output_can_stall)
        writer_add(output->writer, output->fd, output->pending.bytes, output->pending.length);
    else if (!output->error &&
             !write_all(output->fd, output->pending.bytes, output->pending.length))
        output->error = errno;
    output->ends_mid_line = output->pending.bytes[output->pending.length - 1] != '\n';
    output->pending.length = 0;
}

void output_aside(Output *output, const char *bytes, size_t length)
{
    if (output->is_held) {
        text_append(&output->pending, bytes, length);
        return;
    }
    output_flush(output);
    output_remark(output, bytes, length);
}

void output_end_record(Output *output)
{
    if (output->pending.length >= FLUSH_SIZE || output->buffering == BUFFER_NONE)
        output_flush(output);
}

void output_end_turn(Output *output)
{
    if (output->writer && !output->error)
        output->error = writer_error(output->writer);
    if (output->not_shown)
        start_second(output);
    if (output->buffering != BUFFER_FULL)
        output_flush(output);
}

void output_finish(Output *output)
{
    own_up(output);
    if (output->format->finish)
        output->format->finish(output);
    output_flush(output);
}

void output_close(Output *output)
{
    output_end_background(output);
    output_flush(output);
    text_free(&output->banner);
    text_free(&output->pending);
    text_free(&output->scratch);
    text_free(&output->stacks);
}

Reading read_row(Arena *arena, const MapView *view, const Row *row)
{
    Reading reading = {0};
    summary_of(view->value)->read(arena, view->value, row->value, &reading);
    EACH (bucket, reading.buckets)
        bucket->count /= view->divisor ? view->divisor : 1;
    return reading;
}

Argument row_number(const MapView *view, const Row *row, uint64_t *room)
{
    const Type *type = view->value;
    if (type->kind != TY_AGGREGATE && (type->kind != TY_INT || !view->divisor))
        return (Argument){type, row->value};
    *room = summary_of(type)->rank(type, row->value);
    if (view->divisor)
        *room = rank_is_signed(type) && view->divisor <= INT64_MAX
                    ? (uint64_t)((int64_t)*room / (int64_t)view->divisor)
                    : *room / view->divisor;
    return (Argument){type_integer(8, rank_is_signed(type)), room};
}

void render_figures(const Style *style, Text *out, const Reading *reading)
{
    text_add(out, style->record.open);
    EACH (figure, reading->figures) {
        text_printf(out, "%s%s%s%s", figure == reading->figures.at ? "" : style->record.between,
                    style->before_name, figure->name, style->after_name);
        text_integer(out, figure->value, figure->is_signed);
    }
    text_add(out, style->record.close);
}
