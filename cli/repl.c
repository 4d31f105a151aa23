// The REPL's loop: gathers lines into inputs, and hands each to its place.
#include "cli/repl.h"

#include <ctype.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "grammar.h"

void repl_say(Repl *repl, const char *format, ...)
{
    Arena *arena = arena_new();
    va_list arguments;
    va_start(arguments, format);
    output_printf(&repl->app->session.output, "repl", "%s",
                  arena_vprintf(arena, format, arguments));
    va_end(arguments);
    arena_free(arena);
}

void repl_tend(Repl *repl)
{
    App *app = repl->app;
    for (size_t i = 0; i < repl->clauses.count;) {
        Input *input = repl->clauses.at[i++].input;
        if (input->run->state->exit_request) {
            end_input(repl, input);
            i = 0;
        }
    }
    session_drain(&app->session);
    repl->quitting |=
        app->session.output.error ||
        (app->session.stopping && (app->session.stop_signal != SIGINT || !repl->editor));
}

// What the lines so far have left open.
typedef struct {
    Text closers;
    bool in_comment;
} Open;

// Returns false if the text does not scan, or a bracket does not match.
static bool follow_brackets(Arena *arena, const char *text, Syntax syntax, Open *open,
                            const Token **last)
{
    static const char openers[] = "([{", closers[] = ")]}";
    Diagnostics ignored = {.arena = arena};
    Tokens tokens = {0};
    Text *wanted = &open->closers;
    bool sound =
        tokenize(arena, source_new(arena, "", text, strlen(text)), syntax, &tokens, &ignored);
    open->in_comment = ignored.list.count && strstr(ignored.list.at[0].message, "comment");
    EACH (token, tokens) {
        bool is_character = token->kind > 0 && token->kind < 128;
        const char *opener = is_character ? strchr(openers, token->kind) : NULL;
        if (opener)
            text_char(wanted, closers[opener - openers]);
        else if (is_character && strchr(closers, token->kind))
            sound &= wanted->length && wanted->bytes[--wanted->length] == token->kind;
        if (token->kind && token->kind != T_COMMENT && token->span.end > token->span.start)
            *last = token;
    }
    return sound;
}

// An input goes on while a bracket or a comment is open, or after a comma. A bracket that does
// not match ends it, and the parser then says what is wrong.
static bool is_unfinished(Repl *repl, Arena *arena, const char *text, Open *open)
{
    Syntax syntax = classify_input(repl->app, text);
    open->closers.length = 0;
    const Token *last = NULL;
    if (!follow_brackets(arena, text, syntax, open, &last) || !last)
        return open->in_comment;
    int kind = last->kind;
    const char *written = span_text(arena, last->span);
    bool is_open_c =
        kind == T_C_TEXT && *written != '#' && !strchr(";})", written[strlen(written) - 1]);
    bool is_closed = kind == ';' || kind == '}' || kind == T_C_TEXT;
    return open->closers.length || kind == ',' || ends_with(text, "\\\n") || is_open_c ||
           (!repl->editor && syntax == SYNTAX_SCRIPT && !is_closed);
}

// Deep inside an input, the newest line alone tells, so a long one is not scanned over and over.
static bool needs_another_line(Repl *repl, const char *text, const char *line, Open *open)
{
    Arena *arena = arena_new();
    bool is_inside = open->in_comment ? !strstr(line, "*/")
                                      : open->closers.length &&
                                            follow_brackets(arena, line, SYNTAX_STATEMENTS, open,
                                                            &(const Token *){0}) &&
                                            open->closers.length;
    bool needed = is_inside || is_unfinished(repl, arena, text, open);
    arena_free(arena);
    return needed;
}

// One byte at a time, so that a command which an input starts can read the rest of the pipe.
static bool read_piped_line(Repl *repl, Text *input)
{
    size_t before = input->length;
    for (char byte = '\0'; byte != '\n' && !repl->quitting && input->length <= LARGEST_SCRIPT;) {
        if (!session_wait(&repl->app->session, STDIN_FILENO))
            repl_tend(repl);
        else if (read(STDIN_FILENO, &byte, 1) == 1)
            text_char(input, byte);
        else
            break;
    }
    return input->length > before;
}

static bool is_command(const char *text)
{
    return text[strspn(text, " \t")] == ':';
}

// Returns false at the end of the input. `*command` is where one follows the input, or stays 0.
static bool read_input(Repl *repl, Text *input, Open *open, size_t *command)
{
    open->closers.length = open->in_comment = 0;
    for (bool more = true; more;) {
        size_t before = input->length;
        bool cancelled = false;
        const char *line =
            repl->editor
                ? editor_read(repl->editor, input->length ? "  ...> " : "sonde> ", &cancelled)
                : NULL;
        if (cancelled) {
            input->length = 0;
            return true;
        }
        if (repl->editor ? !line : !read_piped_line(repl, input))
            return false;
        text_add(input, line ? line : "");
        const char *text = text_string(input);
        // A command ends a clause that could have gone on with an action.
        if (before && !open->closers.length && !open->in_comment && is_command(text + before) &&
            isalpha((unsigned char)strchr(text + before, ':')[1])) {
            *command = before;
            return true;
        }
        more = !is_command(text) && (needs_another_line(repl, text, text + before, open) ||
                                     (repl->editor && editor_paste_continues(repl->editor)));
    }
    return true;
}

static void handle_input(Repl *repl, const char *text)
{
    App *app = repl->app;
    text += strspn(text, " \t\r\n");
    if (!*text)
        return;
    if (same(text, "help\n") || same(text, "quit\n"))
        text = *text == 'h' ? ":help\n" : ":quit\n";
    if (repl->editor)
        editor_remember(repl->editor, text);
    Arena *arena = arena_new();
    app->workspace.arena = app->diagnostics.arena = arena;
    if (*text == ':') {
        run_command_line(repl, text);
        repl_tend(repl);
        arena_free(arena);
    } else {
        run_input(repl, arena, source_new(arena, "input", text, strlen(text)),
                  classify_input(app, text));
    }
    app->workspace.arena = app->diagnostics.arena = app->arena;
    app->diagnostics.list.at = NULL;
    app->diagnostics.list.capacity = 0;
    repl_tend(repl);
}

int run_repl(App *app)
{
    Repl repl = {.app = app};
    app->options.invocation.interactive = app->options.generation.interactive = true;
    if (!app_open_session(app) || !app_open_output(app))
        return 1;
    Output *output = &app->session.output;
    output->limits_everything = true;
    repl.editor = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) ? editor_open(&repl) : NULL;
    if (!repl.editor)
        app->style.colour = app->session.style.colour = output->style.colour = output->has_colour =
            false;
    if (repl.editor && !app->options.quiet)
        repl_say(&repl, "sonde " SONDE_VERSION ". Tab completes, :help helps, Ctrl-D ends.\n");
    child_release(&app->session.child);
    Text input = {0};
    Open open = {0};
    for (bool more = true; more && !repl.quitting; input.length = 0) {
        repl_tend(&repl);
        size_t command = 0;
        more = read_input(&repl, &input, &open, &command);
        char *first = strndup(text_string(&input), command);
        handle_input(&repl, first);
        handle_input(&repl, text_string(&input) + command);
        free(first);
    }
    editor_close(repl.editor);
    while (repl.clauses.count)
        end_input(&repl, repl.clauses.at[0].input);
    session_print_maps(&app->session, true);
    output_finish(output);
    text_free(&input);
    text_free(&open.closers);
    text_free(&repl.definitions);
    return output->error != 0;
}
