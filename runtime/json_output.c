// The JSON format: one object on each line.
#include "runtime/output.h"

static Text *begin(Output *output, const char *kind)
{
    text_add(&output->pending, "{\"type\": \"");
    text_add(&output->pending, kind);
    text_add(&output->pending, "\", ");
    return &output->pending;
}

static void add_string(Text *out, const char *before, const char *string)
{
    text_add(out, before);
    json_quote(out, string, strlen(string));
}

static void message(Output *output, const char *kind, const char *bytes, size_t length)
{
    Text *out = begin(output, kind);
    text_add(out, "\"data\": ");
    json_quote(out, bytes, length);
    text_add(out, "}\n");
}

static void value(Output *output, Argument argument)
{
    text_add(begin(output, "value"), "\"data\": ");
    render(&output->renderer, &json_style, &output->pending, argument.type, argument.data);
    text_add(&output->pending, "}\n");
}

static void event(Output *output, const Event *hit)
{
    Text *out = begin(output, "event");
    const Argument *fields = hit->fields;
    uint64_t microseconds = *(const uint64_t *)fields[EVENT_TIME].data / 1000,
             faults = *(const uint64_t *)fields[EVENT_FAULTS].data;
    text_printf(out, "\"data\": {\"time\": %lu.%06lu, \"comm\": ", microseconds / 1000000,
                microseconds % 1000000);
    render(&output->renderer, &json_style, out, fields[EVENT_COMM].type, fields[EVENT_COMM].data);
    text_printf(out, ", \"pid\": %lu, \"tid\": %lu", *(const uint64_t *)fields[EVENT_PID].data,
                *(const uint64_t *)fields[EVENT_TID].data);
    add_string(out, ", \"probe\": ",
               names_text(output->renderer.names, *(const uint64_t *)fields[EVENT_NAME].data));
    text_add(out, ", \"args\": {");
    for (size_t i = EVENT_FETCHES; i < hit->action->fields.count; i++) {
        add_string(out, i > EVENT_FETCHES ? ", " : "", hit->action->fields.at[i].name);
        text_add(out, ": ");
        if (hit->action->fields.at[i].constant || faults >> (i - EVENT_FETCHES) & 1)
            text_add(out, "null");
        else
            render(&output->renderer, &json_style, out, fields[i].type, fields[i].data);
    }
    text_add(out, "}}}\n");
}

static void add_list(Text *out, const Type *type, const Reading *reading)
{
    const char *separator = "{";
    text_char(out, '[');
    EACH (bucket, reading->buckets) {
        text_add(out, bucket == reading->buckets.at ? "{" : ",{");
        if (bucket->has_least)
            text_printf(out, "\"min\": %ld, ", bucket->least);
        if (bucket->has_most)
            text_printf(out, "\"max\": %ld, ", bucket->most);
        text_printf(out, "\"count\": %lu}", bucket->count);
    }
    EACH (sample, reading->samples) {
        if (!sample->has_value)
            continue;
        text_printf(out, "%s\"interval_start\": \"", separator);
        render_sample_time(out, "%Y-%m-%d %H:%M:%S", sample->start, 9);
        text_add(out, "\", \"value\": ");
        text_integer(out, sample->value, type->target->is_signed);
        text_char(out, '}');
        separator = ",{";
    }
    text_char(out, ']');
}

static void add_row_value(Output *output, Arena *arena, const MapView *view, const Row *row)
{
    Shape shape = summary_of(view->value)->shape;
    Reading reading = shape == SHAPE_NUMBER ? (Reading){0} : read_row(arena, view, row);
    if (shape == SHAPE_NUMBER) {
        uint64_t room;
        Argument number = row_number(view, row, &room);
        render(&output->renderer, &json_style, &output->pending, number.type, number.data);
    } else if (shape == SHAPE_FIGURES) {
        render_figures(&json_style, &output->pending, &reading);
    } else {
        add_list(&output->pending, view->value, &reading);
    }
}

static bool always_prints_apart(const Type *key)
{
    if (key->kind != TY_TUPLE)
        return type_is_scalar(key) || (key->kind == TY_STRING && !type_is_wide(key));
    EACH (field, key->fields)
        if (!type_is_integral(field->type) && field->type->kind != TY_POINTER)
            return false;
    return true;
}

// Two keys can print alike, as ("a,b", "c") and ("a", "b,c") do, and a parser would keep only one.
static void make_unique(Arena *arena, Table *seen, Text *key)
{
    for (;;) {
        void **place = table_place(arena, seen, arena_strdup(arena, text_string(key)));
        if (!*place) {
            *place = NEW(arena, size_t, 1);
            return;
        }
        text_printf(key, " #%zu", ++*(size_t *)*place);
    }
}

static void map(Output *output, Arena *arena, const MapView *view)
{
    if (!view->rows.count)
        return;
    Text *out = begin(output, summary_of(view->value)->json_type);
    Renderer raw = output->renderer;
    raw.for_terminal = false;
    add_string(out, "\"data\": {", view->name);
    text_add(out, view->key ? ": {" : ": ");
    Table seen = {0};
    bool may_collide = view->key && !always_prints_apart(view->key);
    EACH (row, view->rows) {
        prefetch_rows(view, row);
        if (view->key) {
            output->scratch.length = 0;
            render_key(&raw, &key_style, &output->scratch, view->key, row->key);
            if (may_collide)
                make_unique(arena, &seen, &output->scratch);
            add_string(out, row == view->rows.at ? "" : ", ", text_string(&output->scratch));
            text_add(out, ": ");
        }
        add_row_value(output, arena, view, row);
        output_end_record(output);
    }
    text_add(out, view->key ? "}}}\n" : "}}\n");
}

static void attached(Output *output, size_t probes)
{
    text_printf(begin(output, "attached_probes"), "\"count\": %zu, \"data\": {\"probes\": %zu}}\n",
                probes, probes);
}

static void add_place(Text *out, Span span)
{
    size_t line, column;
    span_position(span, &line, &column);
    add_string(out, ", \"filename\": ", span.source ? span.source->name : "");
    text_printf(out, ", \"line\": %zu, \"col\": %zu}\n", line, column);
}

static void remark(Output *output, const Diagnostic *diagnostic, const char *helper, int error)
{
    Text *out =
        begin(output, helper ? "helper_error"
                             : (diagnostic->severity == SEVERITY_ERROR ? "errorf" : "warnf"));
    add_string(out, "\"msg\": ", helper ? strerror(-error) : diagnostic->message);
    if (helper)
        text_printf(out, ", \"helper\": \"%s\", \"retcode\": %d", helper, error);
    add_place(out, diagnostic->span);
}

static void add_count(Text *out, const char *before, uint64_t count, bool is_known)
{
    text_add(out, before);
    if (is_known)
        text_integer(out, count, false);
    else
        text_add(out, "null");
}

// bpftrace's parsers add up the `events` of every lost_events line, so only the total has that
// form.
static void loss(Output *output, const Loss *lost)
{
    bool is_events = lost->is_total && same(lost->what.kind, "events");
    Text *out =
        begin(output, is_events ? "lost_events" : (lost->is_total ? "loss" : "loss_started"));
    add_count(out, "\"count\": ", lost->count, lost->is_known);
    if (is_events)
        text_printf(out, ", \"data\": {\"events\": %lu}", lost->count);
    add_string(out, ", \"kind\": ", lost->what.kind);
    add_string(out, ", \"subject\": ", lost->what.subject);
    add_string(out, ", \"msg\": ", lost->what.message);
    add_place(out, lost->what.span);
}

static void stats(Output *output, const ClauseStats *clause, bool is_first UNUSED)
{
    Text *out = begin(output, "clause_stats");
    add_string(out, "\"data\": {\"clause\": ", clause->name);
    text_printf(out, ", \"sites\": %lu, \"hits\": %lu, \"ns_per_hit\": %lu", clause->sites,
                clause->hits, clause->runs ? clause->nanoseconds / clause->runs : 0);
    add_count(out, ", \"misses\": ", clause->misses, clause->misses_known);
    text_add(out, "}}\n");
}

static void benchmark(Output *output, const Benchmark *result, bool is_first UNUSED)
{
    add_string(begin(output, "benchmark_result"), "\"data\": {", result->name);
    text_printf(&output->pending, ": {\"average\": %lu, \"iters\": %lu}}}\n", result->nanoseconds,
                result->iterations);
}

const OutputFormat json_format = {"json",   true,   message, value, event,    map,
                                  attached, remark, loss,    stats, benchmark};
