// Aggregations. Each is an array of words that starts as zeros and merges by sum or by maximum,
// so the copies of different CPUs combine exactly. runtime/summaries.c reads them.
#include <time.h>

#include "runtime/summaries.h"
#include "stdlib/stdlib.h"

enum { MOST_LINEAR_BUCKETS = 1000, MOST_INTERVALS = 10000, SERIES_RETRIES = 16 };

static Type *aggregate(Checker *checker, Expr *call, size_t words, bool is_readable)
{
    const Type *input = call->operands.count ? operand(call, 0)->type : &type_uint64;
    if (input->kind != TY_INT)
        input = &type_uint64;
    Type *type = NEW(checker->arena, Type, .kind = TY_AGGREGATE, .name = call->builtin->name,
                     .size = 8 * words, .count = is_readable,
                     .target = input->never_negative ? type_of_literal(INT64_MAX, false)
                                                     : type_integer(8, input->is_signed));
    call->type = type;
    return type;
}

static Value emit_input(Gen *gen, const Expr *call)
{
    return in_register(call->operands.count ? gen_word(gen, operand(call, 0)) : word(gen, 1),
                       &type_int64);
}

static Expr *check_total(Checker *checker, Expr *call)
{
    aggregate(checker, call, 1, true);
    return call;
}

static void update_total(Gen *gen, const Type *type UNUSED, Cell cell, Ref amount)
{
    cell_add(gen, cell, word(gen, 0), amount);
}

static Ref read_total(Gen *gen, const Type *type UNUSED, Ref address)
{
    return ir_load_shared(gen, address, 0, 8);
}

static Expr *check_mean(Checker *checker, Expr *call)
{
    aggregate(checker, call, 2, same(call->builtin->name, "avg"));
    return call;
}

static void update_mean(Gen *gen, const Type *type UNUSED, Cell cell, Ref amount)
{
    cell_add(gen, cell, word(gen, 0), amount);
    cell_add(gen, cell, word(gen, 1), word(gen, 1));
}

static Ref read_mean(Gen *gen, const Type *type, Ref address)
{
    Ref total = ir_load_shared(gen, address, 0, 8), count = ir_load_shared(gen, address, 8, 8);
    Ref sign = type->target->is_signed ? ir_opn(gen, LLVMAShr, total, 63) : word(gen, 0);
    Ref magnitude = ir_op(gen, LLVMSub, ir_op(gen, LLVMXor, total, sign), sign);
    Ref mean = ir_op(gen, LLVMUDiv, magnitude,
                     ir_choose(gen, ir_nonzero(gen, count), count, word(gen, 1)));
    return ir_op(gen, LLVMSub, ir_op(gen, LLVMXor, mean, sign), sign);
}

static Expr *check_extreme(Checker *checker, Expr *call)
{
    aggregate(checker, call, 2, true)->max_words = 3;
    return call;
}

static void update_extreme(Gen *gen, const Type *type, Cell cell, Ref value)
{
    cell_max(gen, cell, 0,
             ir_opn(gen, LLVMXor, value, extreme_mask(type, same(type->name, "min"))));
    ir_store(gen, cell.address, 8, word(gen, 1));
}

static Ref read_extreme(Gen *gen, const Type *type, Ref address)
{
    Ref value = ir_opn(gen, LLVMXor, ir_load_shared(gen, address, 0, 8),
                       extreme_mask(type, same(type->name, "min")));
    return ir_choose(gen, ir_nonzero(gen, ir_load_shared(gen, address, 8, 8)), value, word(gen, 0));
}

// The inverse of log_bucket_start.
static Ref log_bucket(Gen *gen, Ref value, int bits)
{
    Ref rest = ir_opn(gen, LLVMLShr, value, bits), shift = word(gen, 0);
    for (int step = 5; step >= 0; step--) { // a binary search for the top bit, without branches
        Ref above = ir_opn(gen, LLVMLShr, rest, 1 << step);
        Ref moves =
            ir_opn(gen, LLVMShl,
                   ir_opn(gen, LLVMLShr, ir_op(gen, LLVMSub, word(gen, 0), above), 63), step);
        rest = ir_op(gen, LLVMLShr, rest, moves);
        shift = ir_op(gen, LLVMOr, shift, moves);
    }
    return ir_op(gen, LLVMAdd, ir_opn(gen, LLVMShl, shift, bits),
                 ir_op(gen, LLVMLShr, value, shift));
}

// Prometheus wants the sum of a histogram's values, which costs one more update.
static Type *histogram(Checker *checker, Expr *call, size_t buckets)
{
    bool has_total = checker->workspace->invocation->serves_metrics;
    Type *type = aggregate(checker, call, buckets + has_total, false);
    type->has_total = has_total;
    return type;
}

static void update_histogram(Gen *gen, const Type *type, Cell cell, Ref bucket, Ref value)
{
    cell_add(gen, cell, ir_bounded(gen, bucket, bucket_count(type) - 1), word(gen, 1));
    if (type->has_total)
        cell_add(gen, cell, word(gen, bucket_count(type)), value);
}

static Expr *check_hist(Checker *checker, Expr *call)
{
    uint64_t bits = call->operands.count > 1 ? operand(call, 1)->number : 0;
    if (bits > 5)
        return fail(checker, operand(call, 1)->span,
                    "hist() takes from 0 to 5 bits for each power of two");
    histogram(checker, call, 1 + log_bucket_count((int)bits, 63))->parameters[0] = (int64_t)bits;
    return call;
}

static void update_hist(Gen *gen, const Type *type, Cell cell, Ref value)
{
    Ref bucket = ir_opn(gen, LLVMAdd, log_bucket(gen, value, (int)type->parameters[0]), 1);
    Ref unless_negative = ir_opn(gen, LLVMXor, ir_opn(gen, LLVMAShr, value, 63), -1);
    update_histogram(gen, type, cell, ir_op(gen, LLVMAnd, bucket, unless_negative), value);
}

static Expr *check_lhist(Checker *checker, Expr *call)
{
    int64_t least = (int64_t)operand(call, 1)->number, most = (int64_t)operand(call, 2)->number,
            step = (int64_t)operand(call, 3)->number;
    uint64_t range = (uint64_t)most - (uint64_t)least;
    if (step < 1 || most <= least || (uint64_t)step > range)
        return fail(checker, call->span,
                    "lhist() needs min < max, and a step from 1 to their difference");
    if (range / step > MOST_LINEAR_BUCKETS)
        return fail(checker, call->span, "this makes %lu buckets, and the limit is %d",
                    range / step, MOST_LINEAR_BUCKETS);
    memcpy(histogram(checker, call, range / step + 2)->parameters, (int64_t[]){least, most, step},
           3 * sizeof(int64_t));
    return call;
}

static void update_lhist(Gen *gen, const Type *type, Cell cell, Ref value)
{
    int64_t least = type->parameters[0], step = type->parameters[2];
    Ref steps = ir_opn(gen, LLVMUDiv, ir_opn(gen, LLVMSub, value, least), step);
    Ref bucket = ir_opn(gen, LLVMAdd, ir_bounded(gen, steps, bucket_count(type) - 2), 1);
    Ref is_below = ir_isn(gen, LLVMIntSLT, value, least);
    update_histogram(gen, type, cell, ir_choose(gen, is_below, word(gen, 0), bucket), value);
}

static Expr *check_quantiles(Checker *checker, Expr *call)
{
    histogram(checker, call, QUANTILE_FIRST_BUCKET + 2 * log_bucket_count(QUANTILE_BITS, 64))
        ->max_words = 3;
    return call;
}

static void update_quantiles(Gen *gen, const Type *type, Cell cell, Ref value)
{
    Ref sign = type->target->is_signed ? ir_opn(gen, LLVMAShr, value, 63) : word(gen, 0);
    Ref bucket =
        log_bucket(gen, ir_op(gen, LLVMSub, ir_op(gen, LLVMXor, value, sign), sign), QUANTILE_BITS);
    Ref side = ir_opn(gen, LLVMAnd, sign, log_bucket_count(QUANTILE_BITS, 64));
    cell_max(gen, cell, 0, ir_opn(gen, LLVMXor, value, extreme_mask(type, false)));
    cell_max(gen, cell, 1, ir_opn(gen, LLVMXor, value, extreme_mask(type, true)));
    update_histogram(gen, type, cell,
                     ir_opn(gen, LLVMAdd, ir_op(gen, LLVMAdd, bucket, side), QUANTILE_FIRST_BUCKET),
                     value);
}

static Expr *check_tseries(Checker *checker, Expr *call)
{
    static const char *const names[] = {[SERIES_LAST] = "",
                                        [SERIES_AVG] = "avg",
                                        [SERIES_SUM] = "sum",
                                        [SERIES_MIN] = "min",
                                        [SERIES_MAX] = "max"};
    int64_t interval = (int64_t)operand(call, 1)->number, count = (int64_t)operand(call, 2)->number,
            kind = SERIES_MAX;
    while (kind >= 0 && !same(names[kind], call->operands.count > 3 ? operand(call, 3)->text : ""))
        kind--;
    if (interval < 1 || count < 1 || count > MOST_INTERVALS || kind < 0)
        return fail(checker, call->span,
                    "tseries() takes a positive interval, from 1 to %d of them, and \"avg\", "
                    "\"sum\", \"min\" or \"max\"",
                    MOST_INTERVALS);
    Type *type = aggregate(checker, call, count * sizeof(SeriesPoint) / 8, false);
    memcpy(type->parameters, (int64_t[]){interval, count, kind}, sizeof type->parameters);
    type->max_words = CANNOT_MERGE;
    return allow_unstable(checker, call, checker->config->unstable_tseries)
               ? call
               : poison(checker, call->span);
}

// Whoever finds a point of an earlier interval locks it, empties it, and gives it the new one.
static void open_point(Gen *gen, Cell point, Ref interval, Block give_up)
{
    Block ready = ir_block(gen);
    Loop loop = ir_loop(gen, SERIES_RETRIES);
    Ref held = ir_load_shared(gen, point.address, 0, 8);
    ir_goto_if(gen, ir_is(gen, LLVMIntEQ, held, interval), ready);
    Block next = ir_if(gen, ir_is(gen, LLVMIntULT, held, interval));
    ir_goto_if(gen, ir_not(gen, ir_swap_if(gen, point.address, held, word(gen, UINT64_MAX))), next);
    gen_zero_bytes(gen, ir_at(gen, point.address, 8), sizeof(SeriesPoint) - 8);
    ir_atomic(gen, LLVMAtomicRMWBinOpXchg, point.address, interval);
    ir_goto(gen, ready);
    ir_end(gen, next);
    ir_end_loop(gen, &loop);
    count_contention(gen, point.key->plan);
    LLVMBuildBr(gen->builder, give_up);
    ir_enter(gen, ready);
}

static void update_tseries(Gen *gen, const Type *type, Cell cell, Ref value)
{
    int64_t kind = type->parameters[2];
    Ref now = ir_opn(gen, LLVMAdd, HELPER0(gen, ktime_get_boot_ns),
                     system_clock(CLOCK_REALTIME) - system_clock(CLOCK_BOOTTIME));
    Ref interval = ir_opn(gen, LLVMUDiv, now, type->parameters[0]);
    Ref index = ir_bounded(gen, ir_opn(gen, LLVMURem, interval, type->parameters[1]),
                           type->parameters[1] - 1);
    Block done = ir_block(gen);
    cell.address = ir_index(gen, cell.address, ir_opn(gen, LLVMMul, index, sizeof(SeriesPoint)));
    open_point(gen, cell, interval, done);
    if (kind == SERIES_LAST)
        ir_store(gen, cell.address, offsetof(SeriesPoint, value), value);
    else if (kind == SERIES_MIN || kind == SERIES_MAX)
        cell_max(gen, cell, 1, ir_opn(gen, LLVMXor, value, extreme_mask(type, kind == SERIES_MIN)));
    else
        cell_add(gen, cell, word(gen, 1), value);
    cell_add(gen, cell, word(gen, 2), word(gen, 1));
    ir_end(gen, done);
}

static const Aggregation total = {update_total, read_total}, mean = {update_mean, read_mean},
                         extreme = {update_extreme, read_extreme}, logarithmic = {update_hist},
                         linear = {update_lhist}, quantiles = {update_quantiles},
                         series = {update_tseries};

static const Builtin rows[] = {
    {"count", "@m = count()", "Counts the times it runs.", "", .check = check_total,
     .emit = emit_input, .aggregation = &total},
    {"sum", "@m = sum(n)", "Adds up `n`.", "i", .check = check_total, .emit = emit_input,
     .aggregation = &total},
    {"avg", "@m = avg(n)", "The mean of `n`, rounded toward zero.", "i", .check = check_mean,
     .emit = emit_input, .aggregation = &mean},
    {"stats", "@m = stats(n)", "The count, mean and total of `n`.", "i", .check = check_mean,
     .emit = emit_input, .aggregation = &mean},
    {"min", "@m = min(n)", "The least `n`.", "i", .check = check_extreme, .emit = emit_input,
     .aggregation = &extreme},
    {"max", "@m = max(n)", "The greatest `n`.", "i", .check = check_extreme, .emit = emit_input,
     .aggregation = &extreme},
    {"hist", "@m = hist(n[, bits])",
     "A histogram with 2^`bits` buckets for each power of two; `bits` is 0 to 5.", "i?I",
     .check = check_hist, .emit = emit_input, .aggregation = &logarithmic},
    {"lhist", "@m = lhist(n, min, max, step)", "A histogram with up to 1,000 buckets of one width.",
     "iIII", .check = check_lhist, .emit = emit_input, .aggregation = &linear},
    {"quantiles", "@m = quantiles(n)",
     "The exact count, min and max of `n`, and p50, p90, p99 and p999 within 2%.", "i",
     .check = check_quantiles, .emit = emit_input, .aggregation = &quantiles},
    {"tseries", "@m = tseries(n, interval, count[, how])",
     "The last `n` of each of the latest `count` intervals, or their \"avg\", \"sum\", \"min\" or "
     "\"max\".",
     "iII?S", .check = check_tseries, .emit = emit_input, .aggregation = &series},
};

FAMILY(aggregation, "Aggregations", rows);
