// The user-space halves of builtins whose values become text only when they are printed.
#include <arpa/inet.h>
#include <fts.h>
#include <mntent.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "runtime/render.h"

enum { SECOND = 1000000000 };

static void present_symbol(const Renderer *renderer, Text *out, const uint64_t *words)
{
    const StackHeader *owner = (const StackHeader *)words;
    uint64_t address = words[sizeof *owner / 8];
    Arena *arena = arena_new();
    StackFrames frames = {0};
    symbolize(renderer->symbolizer, renderer->config, owner, address, false, arena, &frames);
    if (LAST(frames).name)
        text_add(out, LAST(frames).name);
    else
        text_printf(out, "0x%lx", address);
    arena_free(arena);
}

// Only the local file is read: a directory service may be the very thing that is in trouble.
static void present_username(const Renderer *renderer UNUSED, Text *out, const uint64_t *words)
{
    FILE *users = fopen("/etc/passwd", "re");
    const struct passwd *user = NULL;
    while (users && (user = fgetpwent(users)) && user->pw_uid != words[0])
        ;
    if (user)
        text_add(out, user->pw_name);
    else
        text_integer(out, words[0], false);
    if (users)
        fclose(users);
}

static void present_inet(const Renderer *renderer UNUSED, Text *out, const uint64_t *words)
{
    char text[INET6_ADDRSTRLEN];
    text_add(out, inet_ntop((int)words[0], words + 1, text, sizeof text) ? text : "");
}

static void present_macaddr(const Renderer *renderer UNUSED, Text *out, const uint64_t *words)
{
    for (int i = 0; i < 6; i++)
        text_printf(out, i ? ":%02X" : "%02X", ((const unsigned char *)words)[i]);
}

void present_time(Text *out, const char *format, uint64_t nanoseconds)
{
    Text expanded = {0};
    for (const char *at = format; *at; at += *at == '%' && at[1] ? 2 : 1) {
        if (starts_with(at, "%f"))
            text_printf(&expanded, "%06lu", nanoseconds % SECOND / 1000);
        else
            text_append(&expanded, at, *at == '%' && at[1] ? 2 : 1);
    }
    struct tm parts;
    localtime_r(&(time_t){(time_t)(nanoseconds / SECOND)}, &parts);
    size_t room = 64 + 32 * expanded.length;
    text_reserve(out, room);
    out->length += strftime(out->bytes + out->length, room, text_string(&expanded), &parts);
    text_free(&expanded);
}

// The distance between the clocks is kept, so that the same moment always prints the same.
static void present_timestamp(const Renderer *renderer, Text *out, const uint64_t *words)
{
    uint64_t *offset =
        &renderer->symbolizer
             ->clock_offsets[words[2] % COUNT_OF(renderer->symbolizer->clock_offsets)];
    uint64_t now = system_clock(CLOCK_REALTIME) - system_clock((clockid_t)words[2]);
    const uint64_t tolerance = 10000000; // more than the noise of reading two clocks
    if (now - *offset + tolerance > 2 * tolerance)
        *offset = now;
    present_time(out, names_text(renderer->names, words[1]), words[0] + *offset);
}

static void find_cgroup(Text *out, const char *label, char *root, uint64_t id)
{
    FTS *tree = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    const FTSENT *entry = NULL;
    while (tree && (entry = fts_read(tree)) &&
           (entry->fts_info != FTS_D || entry->fts_statp->st_ino != id))
        ;
    if (entry)
        text_printf(out, "%s%s:%s", out->length ? "," : "", label,
                    entry->fts_level ? entry->fts_path + strlen(root) : "/");
    if (tree)
        fts_close(tree);
}

static void present_cgroup_path(const Renderer *renderer, Text *out, const uint64_t *words)
{
    for (int version = 2; version >= 1; version--) {
        FILE *mounts = setmntent("/proc/self/mounts", "re");
        for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
            const char *label = version == 2 ? "unified" : strrchr(mount->mnt_dir, '/') + 1;
            if (same(mount->mnt_type, version == 2 ? "cgroup2" : "cgroup") &&
                wildcard_match(names_text(renderer->names, words[1]), label))
                find_cgroup(out, label, mount->mnt_dir, words[0]);
        }
        if (mounts)
            endmntent(mounts);
    }
}

void present_opaque(const Renderer *renderer, Text *out, const Type *type, const void *data)
{
    static const struct {
        const char *name;
        void (*present)(const Renderer *, Text *, const uint64_t *);
    } presenters[] = {
        {"ksym", present_symbol},
        {"usym", present_symbol},
        {"username", present_username},
        {"inet", present_inet},
        {"macaddr", present_macaddr},
        {"timestamp", present_timestamp},
        {"cgroup_path", present_cgroup_path},
    };
    for (size_t i = 0; i < COUNT_OF(presenters); i++)
        if (same(presenters[i].name, type->name))
            presenters[i].present(renderer, out, data);
}

static void present_frame(Text *out, const StackFrame *frame, StackMode mode)
{
    if (mode == STACK_PERF)
        text_printf(out, "\t%lx ", frame->address);
    else
        text_add(out, frame->is_inlined ? "        [inlined] " : "        ");
    if (!frame->name)
        text_printf(out, "0x%lx", frame->address);
    else
        text_add(out, frame->name);
    if (frame->name && !frame->is_inlined) {
        text_char(out, '+');
        text_integer(out, frame->offset, false);
    }
    if (mode == STACK_PERF && (frame->is_inlined || frame->module))
        text_printf(out, " (%s)", frame->is_inlined ? "inlined" : frame->module);
    else if (mode != STACK_PERF && frame->file)
        text_printf(out, "@%s:%d", frame->file, frame->line);
    text_char(out, '\n');
}

static void present_address(const Renderer *renderer, Text *out, const Type *type,
                            const void *stack, uint64_t address)
{
    Placed placed;
    const unsigned char *id;
    int length = 0;
    if (type->stack_mode == STACK_BUILD_ID && type->space == SPACE_USER &&
        spaces_find(renderer->symbolizer->spaces, stack, address, &placed) && placed.binary)
        length = dwfl_module_build_id(placed.binary->module, &id, &(GElf_Addr){0});
    for (int i = 0; i < length; i++)
        text_printf(out, "%02x", id[i]);
    text_printf(out, length > 0 ? " 0x%lx\n" : "%lx\n", length > 0 ? placed.offset : address);
}

void present_stack(const Renderer *renderer, Text *out, const Type *type, const void *data)
{
    Arena *arena = arena_new();
    bool is_symbolic = type->stack_mode == STACK_BPFTRACE || type->stack_mode == STACK_PERF;
    StackFrames frames =
        is_symbolic ? stack_frames(renderer->symbolizer, renderer->config, arena, type, data)
                    : (StackFrames){0};
    ReturnAddresses addresses = is_symbolic
                                    ? (ReturnAddresses){0}
                                    : stack_addresses(renderer->symbolizer, arena, type, data);
    if (frames.count || addresses.count)
        text_char(out, '\n');
    EACH (frame, frames)
        present_frame(out, frame, type->stack_mode);
    EACH (address, addresses)
        present_address(renderer, out, type, data, *address);
    arena_free(arena);
}
