#include "system/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/text.h"
#include "system/features.h"

struct Tracefs {
    int root;
    Strings events;
};

// A mount that is attached nowhere: no other process sees it, and it ends with its descriptor.
static int mount_privately(void)
{
    int context = fsopen("tracefs", FSOPEN_CLOEXEC);
    if (context < 0)
        return -1;
    int root = fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0)
                   ? -1
                   : fsmount(context, FSMOUNT_CLOEXEC, 0);
    close(context);
    return root;
}

static struct Tracefs *tracefs(System *system)
{
    if (system->tracefs)
        return system->tracefs;
    const char *usual = "/sys/kernel/tracing";
    struct statfs status;
    bool mounted = !statfs(usual, &status) && status.f_type == TRACEFS_MAGIC;
    int root = mounted ? open(usual, O_PATH | O_CLOEXEC) : mount_privately();
    if (root >= 0)
        arena_defer_close(system->arena, root);
    return system->tracefs = NEW(system->arena, struct Tracefs, .root = root);
}

char *tracefs_read(System *system, Arena *arena, const char *path)
{
    int fd = openat(tracefs(system)->root, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    char *text = read_descriptor(arena, fd, 1 << 30, NULL);
    close(fd);
    return text;
}

const char *tracefs_problem(System *system)
{
    int fd = openat(tracefs(system)->root, "available_events", O_RDONLY | O_CLOEXEC);
    int error = errno;
    if (fd >= 0) {
        close(fd);
        return NULL;
    }

    const char *cause = kernel_restriction(system);
    if (!cause && geteuid())
        cause = "only root can; mount it with gid= and mode=750 to let a group in";
    if (!cause)
        cause = tracefs(system)->root < 0 ? "it is not mounted, and cannot be" : strerror(error);
    return JOIN(system->arena, "cannot read /sys/kernel/tracing: ", cause);
}

const Strings *tracefs_events(System *system)
{
    Strings *events = &tracefs(system)->events;
    if (!events->count) {
        char *cursor = tracefs_read(system, system->arena, "available_events");
        for (char *line; (line = next_line(&cursor));)
            PUSH(system->arena, *events, line);
        SORT(*events, compare_strings);
    }
    return events;
}

static int number_after(const char *line, const char *label)
{
    const char *at = strstr(line, label);
    unsigned long number = at ? strtoul(at + strlen(label), NULL, 10) : 0;
    return number < 1 << 24 ? (int)number : 0;
}

// `field:char comm[16]; offset:8; size:16; signed:0;`
static bool parse_field(Arena *arena, char *line, EventField *field)
{
    char *end = strchr(line, ';');
    if (!end || end == line)
        return false;
    *field = (EventField){.offset = number_after(end, "offset:"),
                          .size = number_after(end, "size:"),
                          .is_signed = number_after(end, "signed:")};
    *end = '\0';
    char *bounds = end;
    while (bounds > line && bounds[-1] == ']' && memrchr(line, '[', bounds - line))
        bounds = memrchr(line, '[', bounds - line);
    char *name = bounds;
    while (name > line && name[-1] != ' ' && name[-1] != '*')
        name--;
    int type_length = (int)(name - line) - (name > line && name[-1] == ' ');
    field->name = arena_strndup(arena, name, bounds - name);
    field->type = arena_printf(arena, "%.*s%s", type_length, line, bounds);
    return *field->name;
}

bool tracefs_parse_format(Arena *arena, char *text, EventFormat *format)
{
    for (char *line; (line = next_line(&text));) {
        EventField field;
        if (starts_with(line, "ID:"))
            format->id = number_after(line, "ID:");
        else if (starts_with(line, "\tfield:") && parse_field(arena, line + 7, &field) &&
                 !starts_with(field.name, "common_"))
            PUSH(arena, format->fields, field);
    }
    return format->id > 0;
}

bool tracefs_event_format(System *system, Arena *arena, const char *event, EventFormat *format)
{
    char *path = arena_printf(arena, "events/%s/format", event);
    char *colon = strchr(path, ':');
    if (!colon || strchr(event, '/'))
        return false;
    *colon = '/';
    char *text = tracefs_read(system, arena, path);
    return text && tracefs_parse_format(arena, text, format);
}
