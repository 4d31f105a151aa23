// Maps in Prometheus's text format. Every row of every map is one series, with a name and labels
// that no other has.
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
static Strings label_names(Arena *arena, const MapView *view)
{
    Strings names = {0};
    if (!view->key)
        return names;

    Table taken = {0};
    size_t count = view->key->kind == TY_TUPLE ? view->key->fields.count : 1;
    for (size_t i = 0; i < count; i++) {
        const char *name = view->key_names.count == count ? view->key_names.at[i] : "";
        if (type_is_record(view->key))
            name = view->key->fields.at[i].name;
        if (!*name || starts_with(name, "__") || starts_with(name, "key") ||
            is_word_in(name, "le quantile job instance sonde_row sonde_value") ||
            !table_add(arena, &taken, name))
            name = count == 1 ? "key" : arena_printf(arena, "key%zu", i);
        PUSH(arena, names, name);
    }
    return names;
}

static void add_rendered_label(const Renderer *renderer, Text *labels, const char *name,
                               const Type *type, const void *data)
{
    Text value = {0};
    render(renderer, &plain_style, &value, type, data);
    prometheus_label(labels, name, text_string(&value));
    text_free(&value);
}

// A value that is no number becomes a label of a series whose number is 1.
static bool is_number(const Type *value)
{
    return value->kind == TY_AGGREGATE || type_is_integral(value);
}

static const char *labels_of(const Renderer *renderer, Arena *arena, const MapView *view,
                             const Strings *names, const Row *row)
{
    Text labels = {0};
    for (size_t i = 0; i < names->count; i++) {
        Field part =
            view->key->kind == TY_TUPLE ? view->key->fields.at[i] : (Field){.type = view->key};
        add_rendered_label(renderer, &labels, names->at[i], part.type, row->key + part.offset);
    }
    if (!is_number(view->value))
        add_rendered_label(renderer, &labels, "sonde_value", view->value, row->value);
    return text_finish(&labels, arena);
}

typedef struct {
    Text *out;
    const char *name, *labels;
    uint64_t *value;
    size_t namesakes; // later rows with the same labels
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

static void add_figures(const Series *series, const Reading *reading)
{
    static const struct {
        const char *figure, *suffix, *label;
    } samples[] = {
        {.figure = "count", .suffix = "_count", .label = ""},
        {.figure = "total", .suffix = "_sum", .label = ""},
        {.figure = "min", .suffix = "", .label = "quantile=\"0\""},
        {.figure = "p50", .suffix = "", .label = "quantile=\"0.5\""},
        {.figure = "p90", .suffix = "", .label = "quantile=\"0.9\""},
        {.figure = "p99", .suffix = "", .label = "quantile=\"0.99\""},
        {.figure = "p999", .suffix = "", .label = "quantile=\"0.999\""},
        {.figure = "max", .suffix = "", .label = "quantile=\"1\""},
    };
    EACH (figure, reading->figures)
        for (size_t i = 0; i < COUNT_OF(samples); i++)
            if (same(figure->name, samples[i].figure))
                add_sample(series, samples[i].suffix, samples[i].label, figure->value,
                           figure->is_signed);
}

static void add_buckets(Arena *arena, const Series *series, const Reading *reading)
{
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

static void add_series(Arena *arena, const Series *series, const Type *type)
{
    const Summary *summary = summary_of(type);
    if (!summary->read) {
        uint64_t value = is_number(type) ? summary->rank(type, series->value) : 1;
        add_sample(series, "", "", value, rank_is_signed(type));
        return;
    }

    // Histograms can be added up only if they all have the same buckets.
    Reading reading = {.has_empty_ends = true};
    summary->read(arena, type, series->value, &reading);
    add_figures(series, &reading);
    if (reading.samples.count)
        add_sample(series, "", "", LAST(reading.samples).value, type->target->is_signed);
    if (summary->shape == SHAPE_HISTOGRAM)
        add_buckets(arena, series, &reading);
    if (type->has_total)
        add_sample(series, "_sum", "", series->value[bucket_count(type)], type->target->is_signed);
}

static bool claim_name(Arena *arena, Table *taken, const char *name, const Summary *summary)
{
    bool has_parts = is_word_in(summary->metric_type, "histogram summary");
    Strings suffixes = split(arena, has_parts ? "_bucket _count _sum" : "", " ");
    PUSH(arena, suffixes, "");

    EACH (suffix, suffixes)
        if (table_get(taken, JOIN(arena, name, *suffix)))
            return false;
    EACH (suffix, suffixes)
        table_add(arena, taken, JOIN(arena, name, *suffix));
    return true;
}

// `@lat_count` beside a histogram `@lat` becomes sonde_lat_count_map.
static const char *choose_name(Arena *arena, Table *taken, const MapView *view)
{
    const Summary *summary = summary_of(view->value);
    const char *stem = JOIN(arena, "sonde_", view->name[1] ? view->name + 1 : "map");
    for (;; stem = JOIN(arena, stem, "_map")) {
        bool needs_suffix = same(summary->metric_type, "counter") && !ends_with(stem, "_total");
        const char *name = JOIN(arena, stem, needs_suffix ? "_total" : "");
        if (claim_name(arena, taken, name, summary))
            return name;
    }
}

void prometheus_map(const Renderer *renderer, Arena *arena, const MapView *view, Table *taken,
                    Text *out)
{
    const char *name = choose_name(arena, taken, view);
    text_printf(out, "# HELP %s The map %s.\n# TYPE %s %s\n", name, view->name, name,
                summary_of(view->value)->metric_type);

    // Different keys can print alike, such as two addresses in one function. Their values are added
    // up if that makes sense, and else told apart by one more label.
    Strings names = label_names(arena, view);
    Table by_labels = {0};
    VEC(Series *) all = {0};
    EACH (row, view->rows) {
        const char *labels = labels_of(renderer, arena, view, &names, row);
        void **place = table_place(arena, &by_labels, labels);
        Series *first = *place;
        if (first && map_view_merge(view, first->value, row->value))
            continue;

        if (first)
            labels = arena_printf(arena, "%s,sonde_row=\"%zu\"", labels, ++first->namesakes + 1);
        PUSH(arena, all,
             NEW(arena, Series, .out = out, .name = name, .labels = labels, .value = row->value));
        if (!first)
            *place = LAST(all);
    }

    EACH (series, all)
        add_series(arena, *series, view->value);
}
