// What the runtime does with each kind of record: the user-space halves of the builtins that act.
#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "runtime/session.h"
#include "system/process.h"

static Output *output_of(const Delivery *delivery)
{
    return &delivery->run->session->output;
}

// If not, the record is counted as lost.
static bool has_room(const Delivery *delivery)
{
    if (output_has_room(output_of(delivery)))
        return true;

    uint64_t *lost = &delivery->run->state->counters[delivery->action->loss_counter];
    __atomic_fetch_add(lost, 1, __ATOMIC_RELAXED);
    return false;
}

static bool may_show(const Delivery *delivery, bool is_default_line)
{
    return has_room(delivery) && output_admits(output_of(delivery), is_default_line);
}

// Finds each field of the record. `fields` needs room for all, and one more.
static void unpack(const Delivery *delivery, Argument *fields)
{
    const char *next = delivery->record + delivery->action->fixed_size;
    EACH (field, delivery->action->fields) {
        const Type *type = field->type;
        *fields++ = (Argument){
            type, field->constant ? field->constant
                                  : (field->offset ? delivery->record + field->offset : next)};
        if (field->constant || field->offset)
            continue;
        size_t header = type->kind == TY_STACK ? sizeof(StackHeader) : 8;
        next += round_up(type->kind == TY_STRING ? strnlen(next, type->size - 1) + 1
                                                 : header + *(const uint32_t *)next,
                         8);
    }
}

#define UNPACK(name, delivery) \
    Argument name[(delivery)->action->fields.count + 1]; \
    unpack(delivery, name)

static uint64_t word_of(const Delivery *delivery, size_t field)
{
    return *(const uint64_t *)(delivery->record + delivery->action->fields.at[field].offset);
}

// With `raw`, the text is not for the terminal but for a file name or the shell.
static const char *format_record(const Delivery *delivery, bool raw, ShellWords *shell)
{
    Output *output = output_of(delivery);
    Renderer renderer = output->renderer;
    renderer.for_terminal &= !raw;
    UNPACK(fields, delivery);
    output->scratch.length = 0;
    render_format(&renderer, &output->scratch, &delivery->action->format, fields, shell);
    return text_string(&output->scratch);
}

static void send_scratch(Output *output, const char *kind)
{
    output->format->message(output, kind, text_string(&output->scratch), output->scratch.length);
    output_end_record(output);
}

static void send_traced(Output *output, const char *kind, const char *bytes, size_t length)
{
    output->scratch.length = 0;
    plain_style.text(&output->renderer, &output->scratch, bytes, length, true);
    send_scratch(output, kind);
}

static void handle_printf(Delivery *delivery)
{
    Output *output = output_of(delivery);
    if (!may_show(delivery, false))
        return;
    format_record(delivery, false, NULL);
    send_scratch(output, "printf");
}

static void handle_print(Delivery *delivery)
{
    Output *output = output_of(delivery);
    UNPACK(fields, delivery);
    if (may_show(delivery, false))
        output->format->value(output, fields[0]);
    output_end_record(output);
}

static void handle_event(Delivery *delivery)
{
    Output *output = output_of(delivery);
    UNPACK(fields, delivery);
    if (may_show(delivery, true))
        output->format->event(output, &(Event){delivery->action, fields});
    output_end_record(output);
}

static void handle_remark(Delivery *delivery)
{
    Output *output = output_of(delivery);
    bool is_error = same(delivery->action->handler, "errorf");
    output->errors_printed += is_error;
    if ((is_error || !output->style.no_warnings) && may_show(delivery, false))
        output->format->remark(output,
                               &(Diagnostic){is_error ? SEVERITY_ERROR : SEVERITY_WARNING,
                                             delivery->action->span,
                                             format_record(delivery, false, NULL), NULL},
                               NULL, 0);
}

static void handle_helper_error(Delivery *delivery)
{
    Output *output = output_of(delivery);
    int error = (int)word_of(delivery, 0);
    output->scratch.length = 0;
    text_printf(&output->scratch, "%s failed: %s (%d)", delivery->action->text,
                error == -ENOENT ? "there is no such key" : strerror(-error), error);
    if (!output->style.no_warnings && may_show(delivery, false))
        output->format->remark(output,
                               &(Diagnostic){SEVERITY_WARNING, delivery->action->span,
                                             text_string(&output->scratch), NULL},
                               delivery->action->text, error);
}

static void handle_time(Delivery *delivery)
{
    Output *output = output_of(delivery);
    output->scratch.length = 0;
    present_time(&output->scratch, delivery->action->text, system_clock(CLOCK_REALTIME));
    if (may_show(delivery, false))
        send_scratch(output, "time");
}

static void handle_join(Delivery *delivery)
{
    UNPACK(fields, delivery);
    const char *first = (const char *)fields[1].data + 8,
               *end = first + *(const uint64_t *)fields[1].data;
    Text line = {0};
    for (const char *word = first; word < end; word += strnlen(word, end - word) + 1)
        text_printf(&line, "%s%.*s", word == first ? "" : delivery->action->text, (int)(end - word),
                    word);
    if (word_of(delivery, 0))
        text_printf(&line, "%s...", delivery->action->text);
    text_add(&line, output_of(delivery)->format == &json_format ? "" : "\n");
    if (may_show(delivery, false))
        send_traced(output_of(delivery), "join", line.bytes, line.length);
    text_free(&line);
}

static void handle_cat(Delivery *delivery)
{
    Output *output = output_of(delivery);
    Text contents = {0};
    size_t most = output->renderer.config->max_cat_bytes;
    int fd = open(format_record(delivery, true, NULL), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        const char *cause = strerror(errno);
        text_printf(&contents, "ERROR: cannot read '%s': %s\n",
                    format_record(delivery, false, NULL), cause);
        output_aside(output, contents.bytes, contents.length);
    } else {
        text_reserve(&contents, most);
        for (ssize_t got;
             (got = read(fd, contents.bytes + contents.length, most - contents.length)) > 0;)
            contents.length += got;
        close(fd);
        if (has_room(delivery))
            send_traced(output, "cat", contents.bytes, contents.length);
    }
    text_free(&contents);
}

static void handle_system(Delivery *delivery)
{
    Session *session = delivery->run->session;
    // A command that triggers its own clause would otherwise hold off Ctrl-C for ever.
    session_read_signals(session);
    if (session->stop_signal && !delivery->run->is_ending) {
        session->skipped_commands++;
        return;
    }
    ShellWords shell = {arena_new(), {0}};
    Strings argv = split(shell.arena, "/bin/sh -c", " ");
    PUSH(shell.arena, argv, arena_strdup(shell.arena, format_record(delivery, true, &shell)));
    PUSH(shell.arena, argv, "sh");
    EACH (word, shell.words)
        PUSH(shell.arena, argv, *word);
    PUSH(shell.arena, argv, NULL);
    output_flush(&session->output);
    session->output.scratch.length = 0;
    run_command(argv.at, NULL, STDOUT_FILENO, &session->output.scratch);
    if (has_room(delivery))
        send_scratch(&session->output, "syscall");
    arena_free(shell.arena);
}

static void handle_map_row(Delivery *delivery)
{
    UNPACK(fields, delivery);
    snapshot_add_row(delivery, word_of(delivery, ROW_SNAPSHOT), fields);
}

static void handle_print_map(Delivery *delivery)
{
    MapPrint print = {.store =
                          session_find_map(delivery->run->session, delivery->action->map->name),
                      .kind = delivery->action->flags,
                      .subject = word_of(delivery, MAP_SUBJECT),
                      .top = word_of(delivery, MAP_TOP),
                      .divisor = word_of(delivery, MAP_DIVISOR),
                      .has_room = has_room(delivery)};
    map_print(delivery->run, &print);
}

static void handle_unwatch(Delivery *delivery)
{
    EACH (loaded, delivery->run->loaded)
        if (loaded->unit->mechanism == &sampling_mechanism &&
            loaded->sites.at[0]->address == word_of(delivery, 0))
            run_detach(delivery->run, loaded);
}

static int capture_file(Session *session, const char *path)
{
    enum { LINKTYPE_RAW = 101 };
    static const uint32_t header[] = {0xa1b2c3d4, 2 | 4 << 16, 0, 0, 65535, LINKTYPE_RAW};
    const int *known = table_get(&session->captures, path);
    if (known)
        return *known;
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0 || !write_all(fd, header, sizeof header))
        diag_error(session->diagnostics, NOWHERE, "cannot write %s: %s", path, strerror(errno));
    arena_defer_close(session->arena, fd);
    *table_place(session->arena, &session->captures, arena_strdup(session->arena, path)) =
        NEW(session->arena, int, fd);
    return fd;
}

static void handle_packet(Delivery *delivery)
{
    Session *session = delivery->run->session;
    const uint64_t *buffer = (const uint64_t *)(delivery->record + delivery->action->fixed_size);
    uint64_t microseconds =
        (word_of(delivery, 0) + system_clock(CLOCK_REALTIME) - system_clock(CLOCK_BOOTTIME)) / 1000;
    uint32_t header[] = {microseconds / 1000000, microseconds % 1000000, *buffer,
                         MAX((int64_t)word_of(delivery, 1), (int64_t)*buffer)};
    int fd = capture_file(session, delivery->action->text);
    if (fd >= 0 && (!write_all(fd, header, sizeof header) || !write_all(fd, buffer + 1, *buffer)))
        session->output.error = errno;
}

static void handle_wake(Delivery *delivery UNUSED)
{
}

bool bind_handlers(Run *run)
{
    static const struct {
        const char *name;
        void (*handle)(Delivery *);
    } handlers[] = {
        {"printf", handle_printf},
        {"print", handle_print},
        {"event", handle_event},
        {"errorf", handle_remark},
        {"warnf", handle_remark},
        {"helper_error", handle_helper_error},
        {"time", handle_time},
        {"join", handle_join},
        {"cat", handle_cat},
        {"system", handle_system},
        {"print_map", handle_print_map},
        {"map_row", handle_map_row},
        {"unwatch", handle_unwatch},
        {"packet", handle_packet},
        {"wake", handle_wake},
    };
    const Program *program = run->program;
    run->handlers = (typeof(run->handlers))arena_alloc(run->arena, program->actions.count *
                                                                       sizeof *run->handlers);
    for (size_t i = 0; i < program->actions.count; i++) {
        for (size_t row = 0; row < COUNT_OF(handlers); row++)
            if (same(handlers[row].name, program->actions.at[i]->handler))
                run->handlers[i] = handlers[row].handle;
        if (!run->handlers[i])
            return diag_error(run->session->diagnostics, NOWHERE,
                              "this runtime has no handler '%s'", program->actions.at[i]->handler);
    }
    return true;
}
