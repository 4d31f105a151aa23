// Checks of small parts that a script cannot reach on the test machines.
#include <stdio.h>

#include "base/text.h"
#include "cli/app.h"
#include "runtime/summaries.h"
#include "system/tracefs.h"

static int failures;

#define CHECK(condition) \
    ((condition) ? 0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), failures++))

// The values are what `perf stat -vv -e NAME` shows.
static void check_event_encodings(System *system, Arena *arena)
{
    static const struct {
        const char *name;
        uint32_t type;
        uint64_t config;
    } events[] = {
        {"instructions", 0, 1},
        {"ref-cycles", 0, 9},
        {"L1-dcache-load-misses", 3, 0x10000},
        {"LLC-stores", 3, 0x102},
        {"dTLB-store-misses", 3, 0x10103},
        {"branch-loads", 3, 5},
        {"r01c2", 4, 0x1c2},
        {"software/config=3/", 1, 3},
    };
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        PerfEvent event;
        CHECK(!perf_event_parse(system, arena, events[i].name, &event));
        CHECK(event.attr.type == events[i].type && event.attr.config == events[i].config);
    }
    PerfEvent uncore = {.cpus = "0,16-17"};
    CHECK(perf_event_covers(&uncore, 17) && !perf_event_covers(&uncore, 1));
}

static void check_buckets(void)
{
    CHECK(log_bucket_start(4, 0) == 8 && log_bucket_start(8, 2) == 8 &&
          log_bucket_start(9, 2) == 10);
    CHECK(log_bucket_start(log_bucket_count(5, 63), 5) == 1ULL << 63);
}

static void check_operands(Arena *arena)
{
    Piece piece = {0};
    const char *symbol = NULL;
    CHECK(host_arch.parse_operand(arena, "-16(%rbp,%rcx,8)", &piece, &symbol) && piece.in_memory &&
          !symbol);
    CHECK(piece.steps.count == 7 && piece.steps.at[0].operand == -16 &&
          piece.steps.at[4].operand == 8);
    piece = (Piece){0};
    CHECK(host_arch.parse_operand(arena, "8+table(%rip)", &piece, &symbol) &&
          same(symbol, "table") && piece.steps.at[0].operand == 8);
    CHECK(!host_arch.parse_operand(arena, "%xmm0", &(Piece){0}, &symbol));
}

static void check_formats(Arena *arena)
{
    EventFormat format = {0};
    CHECK(tracefs_parse_format(
        arena,
        arena_strdup(
            arena,
            "ID: 7\n\tfield:__u8 addr[sizeof(struct in6)];\toffset:8;\tsize:16;\tsigned:0;\n"),
        &format));
    CHECK(format.fields.count == 1 && format.fields.at[0].size == 16 &&
          same(format.fields.at[0].name, "addr"));
    CHECK(same(section_to_head(arena, "module=xfs;x=xfs_open%return file"),
               "x=kretprobe:xfs:xfs_open file"));
}

int main(void)
{
    Arena *arena = arena_new();
    check_event_encodings(system_new(arena), arena);
    check_buckets();
    check_operands(arena);
    check_formats(arena);
    arena_free(arena);
    return failures != 0;
}
