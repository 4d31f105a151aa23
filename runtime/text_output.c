// The text format, and the two for stacks, which differ from it only in where things go.
#include "runtime/output.h"

static void message(Output *output, const char *kind UNUSED, const char *bytes, size_t length)
{
    text_append(&output->pending, bytes, length);
}

static void value(Output *output, Argument argument)
{
    render(&output->renderer, &plain_style, &output->pending, argument.type, argument.data);
    text_char(&output->pending, '\n');
}

static const char *colour(const Output *output, const char *code)
{
    return output->has_colour ? code : "";
}

static void event(Output *output, const Event *hit)
{
    Text *out = &output->pending;
    const Argument *fields = hit->fields;
    uint64_t microseconds = *(const uint64_t *)fields[EVENT_TIME].data / 1000,
             faults = *(const uint64_t *)fields[EVENT_FAULTS].data;
    text_printf(out, "%s%4lu.%06lu%s ", colour(output, "\033[2m"), microseconds / 1000000,
                microseconds % 1000000, colour(output, "\033[0m"));
    // The line stays one line, whatever the process calls itself.
    size_t start = out->length;
    render(&output->renderer, &quoted_style, out, fields[EVENT_COMM].type, fields[EVENT_COMM].data);
    memmove(out->bytes + start, out->bytes + start + 1, out->length - start - 1);
    out->length -= 2;
    text_printf(out, "/%lu %s", *(const uint64_t *)fields[EVENT_TID].data,
                colour(output, "\033[1m"));
    render(&output->renderer, &plain_style, out, &(Type){.kind = TY_NAME}, fields[EVENT_NAME].data);
    text_printf(out, "%s:", colour(output, "\033[0m"));
    for (size_t i = EVENT_FETCHES; i < hit->action->fields.count; i++) {
        text_printf(out, " %s%s=%s", colour(output, "\033[36m"), hit->action->fields.at[i].name,
                    colour(output, "\033[0m"));
        if (hit->action->fields.at[i].constant) // why the value cannot be had
            text_add(out, hit->action->fields.at[i].constant);
        else if (faults >> (i - EVENT_FETCHES) & 1)
            text_add(out, "(fault)");
        else
            render(&output->renderer, &quoted_style, out, fields[i].type, fields[i].data);
    }
    text_char(out, '\n');
}

static void row_value(Output *output, Arena *arena, const MapView *view, const Row *row,
                      Shape shape)
{
    Text *out = &output->pending;
    Reading reading = shape == SHAPE_NUMBER ? (Reading){0} : read_row(arena, view, row);
    text_add(out, shape <= SHAPE_FIGURES ? ": " : ":\n");
    if (shape == SHAPE_NUMBER) {
        uint64_t room;
        Argument number = row_number(view, row, &room);
        render(&output->renderer, &plain_style, out, number.type, number.data);
    } else if (shape == SHAPE_FIGURES) {
        render_figures(&plain_style, out, &reading);
    } else if (shape == SHAPE_HISTOGRAM) {
        draw_histogram(out, view->value, &reading, output->has_colour);
    } else {
        draw_series(out, view->value, &reading);
    }
    text_char(out, '\n');
}

static void map(Output *output, Arena *arena, const MapView *view)
{
    Shape shape = summary_of(view->value)->shape;
    EACH (row, view->rows) {
        prefetch_rows(view, row);
        text_add(&output->pending, view->name);
        if (view->key) {
            text_char(&output->pending, '[');
            render_key(&output->renderer, &plain_style, &output->pending, view->key, row->key);
            text_char(&output->pending, ']');
        }
        row_value(output, arena, view, row, shape);
        output_end_record(output);
    }
}

static void say(Output *output, Text *text)
{
    output_aside(output, text->bytes, text->length);
    text_free(text);
}

static void attached(Output *output, size_t probes)
{
    text_printf(&output->banner, "Attached %zu probe%s\n", probes, probes == 1 ? "" : "s");
}

static void remark(Output *output, const Diagnostic *diagnostic, const char *helper UNUSED,
                   int error UNUSED)
{
    Text text = {0};
    diag_render(&text, diagnostic, output->style.colour);
    say(output, &text);
}

static void loss(Output *output, const Loss *lost)
{
    Text text = {0};
    text_printf(&text, "%s: ", lost->what.subject);
    if (!lost->is_known)
        text_printf(&text, "it is unknown how often %s", lost->what.message);
    else if (lost->is_total)
        text_printf(&text, "%lu time%s in all, %s", lost->count, lost->count == 1 ? "" : "s",
                    lost->what.message);
    else
        text_add(&text, lost->what.message);
    if (!output->style.no_warnings)
        remark(output, &(Diagnostic){SEVERITY_WARNING, lost->what.span, text_string(&text), NULL},
               NULL, 0);
    text_free(&text);
}

static void stats(Output *output, const ClauseStats *clause, bool is_first)
{
    Text text = {0};
    if (is_first)
        text_printf(&text, "%7s %12s %8s %9s  %s\n", "SITES", "HITS", "NS/HIT", "MISSES", "CLAUSE");
    text_printf(&text, "%7lu %12lu %8lu ", clause->sites, clause->hits,
                clause->runs ? clause->nanoseconds / clause->runs : 0);
    if (clause->misses_known)
        text_printf(&text, "%9lu", clause->misses);
    else
        text_printf(&text, "%9s", "unknown");
    text_printf(&text, "  %.*s\n", (int)strcspn(clause->name, "\n"), clause->name);
    say(output, &text);
}

static void benchmark(Output *output, const Benchmark *result, bool is_first)
{
    if (is_first) {
        text_printf(&output->pending, "%-40s %-14s %s\n", "Benchmark", "Time(ns)", "Iterations");
        text_repeat(&output->pending, '-', 66);
        text_char(&output->pending, '\n');
    }
    text_printf(&output->pending, "%-40s %-14lu %lu\n", result->name, result->nanoseconds,
                result->iterations);
}

#define REPORTS attached, remark, loss, stats, benchmark

const OutputFormat text_format = {"text", false, message, value, event, map, REPORTS};

// What is not a stack goes to standard error, so that the output stays one document.
static void divert(Output *output, size_t start)
{
    Text aside = {0};
    text_reserve(&output->pending, 0);
    text_append(&aside, output->pending.bytes + start, output->pending.length - start);
    output->pending.length = start;
    say(output, &aside);
}

static void message_aside(Output *output, const char *kind UNUSED, const char *bytes, size_t length)
{
    output_aside(output, bytes, length);
}

static void value_aside(Output *output, Argument argument)
{
    size_t start = output->pending.length;
    value(output, argument);
    divert(output, start);
}

static void event_aside(Output *output, const Event *hit)
{
    size_t start = output->pending.length;
    event(output, hit);
    divert(output, start);
}

static void folded_map(Output *output, Arena *arena, const MapView *view)
{
    bool is_graph = output->format == &flamegraph_format;
    if (fold_stacks(output, arena, view, is_graph ? &output->stacks : &output->pending, is_graph))
        return;
    size_t start = output->pending.length;
    output->is_held = true;
    map(output, arena, view);
    output->is_held = false;
    divert(output, start);
}

static void finish_graph(Output *output)
{
    draw_flamegraph(&output->pending, (char *)text_string(&output->stacks));
}

const OutputFormat folded_format = {"folded",    true,       message_aside, value_aside,
                                    event_aside, folded_map, REPORTS};
const OutputFormat flamegraph_format = {"flamegraph", true,       message_aside, value_aside,
                                        event_aside,  folded_map, REPORTS,       finish_graph};
