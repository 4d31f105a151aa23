// The user-space halves of aggregations, and the layouts that both halves agree on.
#pragma once

#include "base/text.h"
#include "base/type.h"

// A minimum or maximum is stored XORed with this, so that zero is where it starts, and an unsigned
// maximum is how it changes.
static inline uint64_t extreme_mask(const Type *aggregate, bool is_minimum)
{
    return (aggregate->target->is_signed ? 1ULL << 63 : 0) ^ (is_minimum ? UINT64_MAX : 0);
}

// Logarithmic buckets, 2^bits to each power of two, for values of up to `width` bits.
static inline size_t log_bucket_count(int bits, int width)
{
    return (size_t)(width + 1 - bits) << bits;
}

static inline uint64_t log_bucket_start(size_t bucket, int bits)
{
    size_t shift = bucket >> bits > 1 ? (bucket >> bits) - 1 : 0;
    return (uint64_t)(bucket - (shift << bits)) << shift;
}

// The words of a histogram, without its total.
static inline size_t bucket_count(const Type *histogram)
{
    return histogram->size / 8 - histogram->has_total;
}

// quantiles: the maximum, the minimum, buckets for values from zero up, and then for negative ones.
enum { QUANTILE_BITS = 5, QUANTILE_FIRST_BUCKET = 2 };

enum { SERIES_LAST, SERIES_AVG, SERIES_SUM, SERIES_MIN, SERIES_MAX };

typedef struct {
    uint64_t interval, value, count;
} SeriesPoint;

typedef struct {
    int64_t least, most; // inclusive
    bool has_least, has_most;
    uint64_t count;
} Bucket;

typedef struct {
    const char *name;
    uint64_t value;
    bool is_signed;
} Figure;

typedef struct {
    uint64_t start, value;
    bool has_value;
} Sample;

// What an aggregate says, in terms that every output format can use. One of the lists is filled.
typedef struct {
    bool has_empty_ends; // ask for all buckets, not just from the first in use to the last
    VEC(Figure) figures;
    VEC(Bucket) buckets;
    VEC(Sample) samples;
} Reading;

typedef enum { SHAPE_NUMBER, SHAPE_FIGURES, SHAPE_HISTOGRAM, SHAPE_SERIES } Shape;

typedef struct {
    const char *name;
    Shape shape;
    const char *json_type, *metric_type;
    // What the entries of a map are sorted by; for SHAPE_NUMBER, the value itself.
    uint64_t (*rank)(const Type *type, const uint64_t *words);
    void (*read)(Arena *arena, const Type *type, const uint64_t *words, Reading *reading);
} Summary;

// Values that are no aggregates have a row too.
const Summary *summary_of(const Type *type);
bool rank_is_signed(const Type *type);
void aggregate_merge(const Type *type, uint64_t *into, const uint64_t *from);
