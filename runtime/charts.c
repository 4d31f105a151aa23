// Histograms and time series, drawn in text as bpftrace draws them.
#include <sys/param.h>

#include "runtime/output.h"

enum { BAR_WIDTH = 52, LABEL_WIDTH = 16 };

// A bound is abbreviated only where every bucket near it can be.
static void render_bound(Text *out, const Type *type, uint64_t bound, uint64_t width)
{
    bool is_linear = same(type->name, "lhist");
    const char *units = is_linear ? " KM" : " KMGTPE";
    while (units[1] && bound && !(bound % 1024) && !(width % 1024)) {
        bound /= 1024;
        width /= 1024;
        units++;
    }
    text_integer(out, bound, is_linear);
    if (*units != ' ')
        text_char(out, *units);
}

static void render_range(Text *out, const Type *type, const Bucket *bucket)
{
    uint64_t least = bucket->least, end = (uint64_t)bucket->most + 1;
    uint64_t width = same(type->name, "lhist") ? (uint64_t)type->parameters[2] : end - least;
    text_add(out, bucket->has_least ? "[" : "(...");
    if (bucket->has_least)
        render_bound(out, type, least, bucket->least < 0 ? 1 : width);
    if (bucket->has_least && bucket->has_most && width == 1) {
        text_char(out, ']');
        return;
    }
    text_add(out, bucket->has_most ? ", " : ", ...");
    // The upper bound is the next bucket's lower one, and that bucket may be twice as wide.
    bool doubles = !same(type->name, "lhist") && !(end & (end - 1));
    if (bucket->has_most)
        render_bound(out, type, end,
                     (int64_t)end < 0 && same(type->name, "lhist") ? 1 : width << doubles);
    text_char(out, ')');
}

void draw_histogram(Text *out, const Type *type, const Reading *reading, bool in_colour)
{
    uint64_t tallest = 1;
    EACH (bucket, reading->buckets)
        tallest = MAX(tallest, bucket->count);
    EACH (bucket, reading->buckets) {
        size_t start = out->length, bar = (unsigned __int128)bucket->count * BAR_WIDTH / tallest;
        render_range(out, type, bucket);
        text_repeat(out, ' ', LABEL_WIDTH - MIN(out->length - start, LABEL_WIDTH));
        text_printf(out, "%8lu |%s", bucket->count, in_colour ? "\033[36m" : "");
        text_repeat(out, '@', bar);
        text_repeat(out, ' ', BAR_WIDTH - bar);
        text_add(out, in_colour ? "\033[0m|\n" : "|\n");
    }
}

void render_sample_time(Text *out, const char *format, uint64_t nanoseconds, int digits)
{
    present_time(out, format, nanoseconds);
    if (digits) {
        text_printf(out, ".%09lu", nanoseconds % 1000000000);
        out->length -= 9 - digits;
    }
}

static void draw_scale(Text *out, int indent, __int128 least, __int128 most, bool is_signed)
{
    size_t start = out->length + indent;
    text_repeat(out, ' ', indent);
    text_integer(out, (uint64_t)least, is_signed || least < 0);
    Text right = {0};
    text_integer(&right, (uint64_t)most, is_signed);
    text_printf(out, "%*s\n", (int)(BAR_WIDTH + 1 - (out->length - start)), text_string(&right));
    text_free(&right);
}

static __int128 value_of(const Sample *sample, bool is_signed)
{
    return is_signed ? (__int128)(int64_t)sample->value : (__int128)sample->value;
}

void draw_series(Text *out, const Type *type, const Reading *reading)
{
    static const char *const headings[] = {"hh:mm:ss", "hh:mm:ss.ms", "hh:mm:ss.us", "hh:mm:ss.ns"};
    static const char rule[] = "___________________________________________________";
    if (!reading->samples.count)
        return;
    bool is_signed = type->target->is_signed;
    int precision = 3;
    for (int64_t interval = type->parameters[0]; precision && interval >= 1000; interval /= 1000)
        precision--;
    int indent = 9 + (precision ? 1 + 3 * precision : 0);
    __int128 least = value_of(reading->samples.at, is_signed), most = least;
    EACH (sample, reading->samples) {
        least = sample->has_value ? MIN(least, value_of(sample, is_signed)) : least;
        most = sample->has_value ? MAX(most, value_of(sample, is_signed)) : most;
    }
    if (least == most) {
        least--;
        most++;
    }
    draw_scale(out, indent, least, most, is_signed);
    text_printf(out, "%-*s|%s|\n", indent, headings[precision], rule);
    EACH (sample, reading->samples) {
        render_sample_time(out, "%H:%M:%S", sample->start, 3 * precision);
        size_t start = out->length + 1;
        text_printf(out, " |%*s ", BAR_WIDTH, "|");
        if (least < 0 && most > 0)
            out->bytes[start + (size_t)(-least * BAR_WIDTH / (most - least))] = '.';
        if (sample->has_value) {
            out->bytes[start + (size_t)((value_of(sample, is_signed) - least) * BAR_WIDTH /
                                        (most - least))] = '*';
            text_integer(out, sample->value, is_signed);
        }
        text_add(out, sample->has_value ? "\n" : "-\n");
    }
    text_printf(out, "%*sv%sv\n", indent, "", rule);
    draw_scale(out, indent, least, most, is_signed);
}
