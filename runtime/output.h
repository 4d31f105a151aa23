// Where results go, and the formats that they can take.
#pragma once

#include "runtime/maps.h"
#include "runtime/render.h"
#include "runtime/summaries.h"

typedef struct Output Output;

// A hit of a clause with no action.
typedef struct {
    const Action *action;
    const Argument *fields; // EVENT_*, and then the fetches
} Event;

typedef struct {
    Counter what;
    uint64_t count;
    bool is_known, is_total;
} Loss;

typedef struct {
    const char *name;
    uint64_t sites, hits, runs, nanoseconds, misses;
    bool misses_known;
} ClauseStats;

typedef struct {
    const char *name;
    uint64_t nanoseconds, iterations;
} Benchmark;

// A format appends to the output's pending text.
typedef struct {
    const char *name;
    bool is_for_machines; // so nothing is added for looks
    // `kind` is JSON's name for it.
    void (*message)(Output *output, const char *kind, const char *bytes, size_t length);
    void (*value)(Output *output, Argument value);
    void (*event)(Output *output, const Event *event);
    void (*map)(Output *output, Arena *arena, const MapView *view);
    void (*attached)(Output *output, size_t probes);
    // What errorf, warnf or -k says. `helper` is NULL except for -k.
    void (*remark)(Output *output, const Diagnostic *remark, const char *helper, int error);
    void (*loss)(Output *output, const Loss *loss);
    void (*stats)(Output *output, const ClauseStats *stats, bool is_first);
    void (*benchmark)(Output *output, const Benchmark *result, bool is_first);
    void (*finish)(Output *output); // may be NULL
} OutputFormat;

extern const OutputFormat text_format, json_format, folded_format, flamegraph_format;

typedef enum { BUFFER_LINE, BUFFER_NONE, BUFFER_FULL } Buffering;

struct Output {
    const OutputFormat *format;
    Renderer renderer;
    DiagStyle style;
    int fd, error;
    Buffering buffering;
    bool has_colour, ends_mid_line;
    bool is_held; // nothing is written while this is set
    Text pending, scratch;
    Text banner; // people start their work when they see it, so it waits until the probes are live
    Text stacks; // what a flame graph is drawn from at the end
    size_t errors_printed;
    struct Writer *writer; // while probes are live, for what can keep sonde waiting:
    bool output_can_stall, errors_can_stall; // anything but a regular file

    // On a terminal, lines come no faster than they can be read.
    bool limits_everything; // not just default lines
    bool is_muted;          // while something else has the screen
    uint64_t second, lines_this_second, not_shown;

    // The REPL takes its prompt off the screen before anything is written.
    void (*make_room)(void *context);
    void *context;
};

const OutputFormat *output_format_named(const char *name);
// Whether there is room for another line just now. If not, it is counted.
bool output_admits(Output *output, bool is_default_line);
void output_printf(Output *output, const char *kind, const char *format, ...) PRINTF_LIKE(3, 4);
void output_map(Output *output, Arena *arena, MapView *view);
void output_loss(Output *output, const Loss *loss);
// Writes to standard error, after what is pending.
void output_aside(Output *output, const char *bytes, size_t length);
// The same, but at once.
void output_remark(Output *output, const char *bytes, size_t length);
// From the first of these to the second, nothing waits for a reader. The second waits for all.
void output_begin_background(Output *output);
void output_end_background(Output *output);
// Whether little enough is waiting for the reader that more may be added.
bool output_has_room(const Output *output);
void output_make_room(Output *output);
void output_flush(Output *output);
// Flushes as the buffering says: after each record, and after each batch of them.
void output_end_record(Output *output);
void output_end_turn(Output *output);
// Writes what a format keeps for the end.
void output_finish(Output *output);
void output_close(Output *output);

// For formats.
Reading read_row(Arena *arena, const MapView *view, const Row *row);
// The value of a row whose shape is a number; the type says how to render it.
Argument row_number(const MapView *view, const Row *row, uint64_t *room);
void render_figures(const Style *style, Text *out, const Reading *reading);
// charts.c
void draw_histogram(Text *out, const Type *type, const Reading *reading, bool in_colour);
void draw_series(Text *out, const Type *type, const Reading *reading);
void render_sample_time(Text *out, const char *format, uint64_t nanoseconds, int digits);

// folded.c: appends a line for each row that has a stack. With `marks`, each frame starts with
// 'k', 'u' or '-' for the kernel, user code or a key that is no stack.
bool fold_stacks(Output *output, Arena *arena, const MapView *view, Text *out, bool marks);
// flamegraph.c
void draw_flamegraph(Text *out, char *folded);
// prometheus.c
// `taken` has the names of the page's series so far.
void prometheus_map(const Renderer *renderer, Arena *arena, const MapView *view, Table *taken,
                    Text *out);
void prometheus_label(Text *out, const char *name, const char *value);
