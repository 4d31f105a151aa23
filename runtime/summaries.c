#include "runtime/summaries.h"

#include <sys/param.h>

void aggregate_merge(const Type *type, uint64_t *into, const uint64_t *from)
{
    for (size_t i = 0; i < type->size / 8 && type->max_words != CANNOT_MERGE; i++)
        into[i] = i < 32 && type->max_words >> i & 1 ? MAX(into[i], from[i]) : into[i] + from[i];
}

static uint64_t first_word(const Type *type, const uint64_t *words)
{
    return type_is_integral(type) || type->kind == TY_AGGREGATE ? words[0] : 0;
}

static uint64_t divide(const Type *type, uint64_t total, uint64_t count)
{
    if (!count)
        return 0;
    return type->target->is_signed ? (uint64_t)((int64_t)total / (int64_t)count) : total / count;
}

static uint64_t mean(const Type *type, const uint64_t *words)
{
    return divide(type, words[0], words[1]);
}

static uint64_t extreme(const Type *type, const uint64_t *words)
{
    return words[1] ? words[0] ^ extreme_mask(type, same(type->name, "min")) : 0;
}

static uint64_t population(const Type *type, const uint64_t *words)
{
    uint64_t total = 0;
    for (size_t i = type->max_words ? QUANTILE_FIRST_BUCKET : 0; i < bucket_count(type); i++)
        total += words[i];
    return total;
}

static void read_stats(Arena *arena, const Type *type, const uint64_t *words, Reading *reading)
{
    PUSH(arena, reading->figures, {"count", words[1], false});
    PUSH(arena, reading->figures, {"average", mean(type, words), type->target->is_signed});
    PUSH(arena, reading->figures, {"total", words[0], type->target->is_signed});
}

static Bucket bucket_at(const Type *type, size_t index)
{
    const int64_t *parameters = type->parameters;
    if (same(type->name, "hist")) {
        int bits = (int)parameters[0];
        return index ? (Bucket){(int64_t)log_bucket_start(index - 1, bits),
                                (int64_t)(log_bucket_start(index, bits) - 1), true, true, 0}
                     : (Bucket){0, -1, false, true, 0};
    }
    uint64_t start = (uint64_t)parameters[0] + ((uint64_t)index - 1) * parameters[2];
    return (Bucket){(int64_t)start, (int64_t)(start + parameters[2] - 1), index > 0,
                    index + 1 < bucket_count(type), 0};
}

static void read_buckets(Arena *arena, const Type *type, const uint64_t *words, Reading *reading)
{
    size_t first = 0, end = bucket_count(type);
    while (end && !words[end - 1] && !reading->has_empty_ends)
        end--;
    while (first < end && !words[first] && !reading->has_empty_ends)
        first++;
    for (size_t i = first; i < end; i++) {
        PUSH(arena, reading->buckets, bucket_at(type, i));
        LAST(reading->buckets).count = words[i];
    }
}

// The middle of the bucket that holds the value of this rank, counted from 1.
static __int128 value_of_rank(const uint64_t *buckets, uint64_t rank)
{
    size_t side = log_bucket_count(QUANTILE_BITS, 64);
    for (size_t i = 0; i < 2 * side; i++) {
        size_t bucket = i < side ? side - 1 - i : i - side;
        uint64_t count = buckets[i < side ? side + bucket : bucket],
                 start = log_bucket_start(bucket, QUANTILE_BITS);
        __int128 middle = start + (log_bucket_start(bucket + 1, QUANTILE_BITS) - start) / 2;
        if (rank <= count)
            return i < side ? -middle : middle;
        rank -= count;
    }
    return 0;
}

static uint64_t median(const Type *type, const uint64_t *words)
{
    return (uint64_t)value_of_rank(words + QUANTILE_FIRST_BUCKET,
                                   (population(type, words) + 1) / 2);
}

static void read_quantiles(Arena *arena, const Type *type, const uint64_t *words, Reading *reading)
{
    static const struct {
        const char *name;
        unsigned per_thousand;
    } points[] = {{"p50", 500}, {"p90", 900}, {"p99", 990}, {"p999", 999}};
    bool is_signed = type->target->is_signed;
    uint64_t count = population(type, words);
    uint64_t most = count ? words[0] ^ extreme_mask(type, false) : 0,
             least = count ? words[1] ^ extreme_mask(type, true) : 0;
    __int128 low = is_signed ? (__int128)(int64_t)least : (__int128)least,
             high = is_signed ? (__int128)(int64_t)most : (__int128)most;
    PUSH(arena, reading->figures, {"count", count, false});
    PUSH(arena, reading->figures, {"min", least, is_signed});
    for (size_t i = 0; i < COUNT_OF(points); i++) {
        __int128 value =
            value_of_rank(words + QUANTILE_FIRST_BUCKET,
                          ((unsigned __int128)count * points[i].per_thousand + 999) / 1000);
        PUSH(arena, reading->figures,
             {points[i].name, (uint64_t)MIN(MAX(value, low), high), is_signed});
    }
    PUSH(arena, reading->figures, {"max", most, is_signed});
}

static uint64_t latest_interval(const Type *type, const uint64_t *words)
{
    uint64_t latest = 0;
    for (const SeriesPoint *point = (const SeriesPoint *)words;
         point < (const SeriesPoint *)words + type->parameters[1]; point++)
        latest =
            point->count && point->interval != UINT64_MAX ? MAX(latest, point->interval) : latest;
    return latest;
}

static void read_series(Arena *arena, const Type *type, const uint64_t *words, Reading *reading)
{
    uint64_t count = type->parameters[1], kind = type->parameters[2],
             latest = latest_interval(type, words);
    for (uint64_t interval = latest - MIN(latest, count - 1); latest && interval <= latest;
         interval++) {
        const SeriesPoint *point = (const SeriesPoint *)words + interval % count;
        Sample sample = {interval * type->parameters[0], point->value,
                         point->interval == interval && point->count};
        if (kind == SERIES_AVG)
            sample.value = divide(type, point->value, point->count);
        if (kind == SERIES_MIN || kind == SERIES_MAX)
            sample.value ^= extreme_mask(type, kind == SERIES_MIN);
        if (sample.has_value || reading->samples.count)
            PUSH(arena, reading->samples, sample);
    }
}

static const Summary summaries[] = {
    {NULL, SHAPE_NUMBER, "map", "gauge", first_word},
    {"count", SHAPE_NUMBER, "map", "counter", first_word},
    {"sum", SHAPE_NUMBER, "map", "gauge", first_word},
    {"avg", SHAPE_NUMBER, "stats", "gauge", mean},
    {"min", SHAPE_NUMBER, "map", "gauge", extreme},
    {"max", SHAPE_NUMBER, "map", "gauge", extreme},
    {"stats", SHAPE_FIGURES, "stats", "summary", mean, read_stats},
    {"quantiles", SHAPE_FIGURES, "quantiles", "summary", median, read_quantiles},
    {"hist", SHAPE_HISTOGRAM, "hist", "histogram", population, read_buckets},
    {"lhist", SHAPE_HISTOGRAM, "hist", "histogram", population, read_buckets},
    {"tseries", SHAPE_SERIES, "tseries", "gauge", latest_interval, read_series},
};

const Summary *summary_of(const Type *type)
{
    for (size_t i = 1; type->kind == TY_AGGREGATE && i < COUNT_OF(summaries); i++)
        if (same(summaries[i].name, type->name))
            return &summaries[i];
    return summaries;
}

bool rank_is_signed(const Type *type)
{
    return type->kind == TY_AGGREGATE ? type->target->is_signed : type->is_signed;
}
