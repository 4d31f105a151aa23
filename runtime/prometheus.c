// Maps in Prometheus's text format.
#include <sys/param.h>

#include "runtime/output.h"

void prometheus_label(Text *out, const char *name, const char *value)
{
    text_printf(out, "%s%s=\"", out->length ? "," : "", name);
    for (size_t size, length = strlen(value); length;
         value += MAX(size, 1), length -= MAX(size, 1)) {
        size = (unsigned char)*value < 0x80 ? 1 : utf8_character(value, length, &(uint32_t){0});
        if (!size) // a label must be UTF-8
            text_printf(out, "\\\\x%02x", (unsigned char)*value);
        else if (strchr("\\\"\n", *value))
            text_printf(out, "\\%c", *value == '\n' ? 'n' : *value);
        else
            text_append(out, value, size);
    }
    text_char(out, '"');
}

// A label is named after its key expression, unless that name is missing, reserved or taken.
static Strings label_names(Arena *arena, const MapView *view, size_t count)
{
    Strings names = {0};
    Table taken = {0};
    for (size_t i = 0; i < count; i++) {
        const char *name = view->key_names.count == count ? view->key_names.at[i] : "";
        if (type_is_record(view->key))
            name = view->key->fields.at[i].name;
        if (!*name || starts_with(name, "__") || starts_with(name, "key") ||
            is_word_in(name, "le quantile job instance") || !table_add(arena, &taken, name))
            name = count == 1 ? "key" : arena_printf(arena, "key%zu", i);
        PUSH(arena, names, name);
    }
    return names;
}

static const char *labels_of(const Renderer *renderer, Arena *arena, const MapView *view,
                             const Strings *names, const Row *row)
{
    Text labels = {0};
    for (size_t i = 0; i < names->count; i++) {
        Field part =
            view->key->kind == TY_TUPLE ? view->key->fields.at[i] : (Field){.type = view->key};
        Text value = {0};
        render(renderer, &plain_style, &value, part.type, row->key + part.offset);
        prometheus_label(&labels, names->at[i], text_finish(&value, arena));
    }
    return text_finish(&labels, arena);
}

typedef struct {
    Text *out;
    const char *name, *labels;
} Series;

static void add_sample(const Series *series, const char *suffix, const char *extra, uint64_t value,
                       bool is_signed)
{
    bool any = *series->labels || *extra;
    text_printf(series->out, "%s%s%s%s%s%s%s ", series->name, suffix, any ? "{" : "",
                series->labels, *series->labels && *extra ? "," : "", extra, any ? "}" : "");
    text_integer(series->out, value, is_signed);
    text_char(series->out, '\n');
}

// A histogram has no _sum, because the map does not keep one.
static void add_reading(Arena *arena, const Series *series, const Type *type,
                        const Reading *reading)
{
    static const char *const figures[][3] = {
        {"count", "_count", ""},
        {"total", "_sum", ""},
        {"min", "", "quantile=\"0\""},
        {"p50", "", "quantile=\"0.5\""},
        {"p90", "", "quantile=\"0.9\""},
        {"p99", "", "quantile=\"0.99\""},
        {"p999", "", "quantile=\"0.999\""},
        {"max", "", "quantile=\"1\""},
    };
    EACH (figure, reading->figures)
        for (size_t i = 0; i < COUNT_OF(figures); i++)
            if (same(figure->name, figures[i][0]))
                add_sample(series, figures[i][1], figures[i][2], figure->value, figure->is_signed);
    if (reading->samples.count)
        add_sample(series, "", "", LAST(reading->samples).value, type->target->is_signed);
    if (summary_of(type)->shape != SHAPE_HISTOGRAM)
        return;
    uint64_t total = 0;
    EACH (bucket, reading->buckets) {
        total += bucket->count;
        if (bucket->has_most)
            add_sample(series, "_bucket", arena_printf(arena, "le=\"%ld\"", bucket->most), total,
                       false);
    }
    add_sample(series, "_bucket", "le=\"+Inf\"", total, false);
    add_sample(series, "_count", "", total, false);
}

typedef struct {
    const char *labels;
    Row row;
} Labelled;

void prometheus_map(const Renderer *renderer, Arena *arena, const MapView *view, Text *out)
{
    const Summary *summary = summary_of(view->value);
    if (view->value->kind != TY_AGGREGATE && !type_is_integral(view->value))
        return;
    bool needs_suffix = same(summary->metric_type, "counter") && !ends_with(view->name, "_total");
    const char *name = arena_printf(arena, "sonde_%s%s", view->name[1] ? view->name + 1 : "map",
                                    needs_suffix ? "_total" : "");
    text_printf(out, "# HELP %s The map %s.\n# TYPE %s %s\n", name, view->name, name,
                summary->metric_type);
    Strings names =
        view->key
            ? label_names(arena, view, view->key->kind == TY_TUPLE ? view->key->fields.count : 1)
            : (Strings){0};
    // Different keys can print alike, such as two addresses in one function, but a series must be
    // unique.
    Table seen = {0};
    VEC(Labelled) rows = {0};
    EACH (row, view->rows) {
        const char *labels = labels_of(renderer, arena, view, &names, row);
        void **place = table_place(arena, &seen, labels);
        if (!*place)
            PUSH(arena, rows, {labels, *row});
        else if (view->value->kind == TY_AGGREGATE)
            aggregate_merge(view->value, *place, row->value);
        *place = *place ? *place : row->value;
    }
    EACH (each, rows) {
        Series series = {out, name, each->labels};
        // Histograms can be added up only if they all have the same buckets.
        Reading reading = {.has_empty_ends = true};
        if (summary->read)
            summary->read(arena, view->value, each->row.value, &reading);
        if (summary->read)
            add_reading(arena, &series, view->value, &reading);
        else
            add_sample(&series, "", "", summary->rank(view->value, each->row.value),
                       rank_is_signed(view->value));
    }
}
