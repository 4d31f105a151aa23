// The prompt, on libedit. The session runs inside the function that reads a key, and takes the
// line off the screen before it writes, so output appears above what is being typed.
#include <errno.h>
#include <fcntl.h>
#include <histedit.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/repl.h"

enum { HISTORY_LENGTH = 2000, MOST_CANDIDATES = 100 };

struct Editor {
    Repl *repl;
    EditLine *line;
    History *history;
    const char *history_path, *prompt;
    Text typed; // read from the terminal, and not yet given to libedit
    bool is_reading, is_hidden, in_paste, was_cancelled;
};

static const char paste_on[] = "\033[?2004h", paste_off[] = "\033[?2004l",
                  paste_start[] = "\033[200~", paste_end[] = "\033[201~";

static Editor *editor_of(EditLine *line)
{
    Editor *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static char *prompt_of(EditLine *line)
{
    return (char *)editor_of(line)->prompt;
}

static int screen_width(void)
{
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    return window.ws_col ? window.ws_col : 80;
}

static void hide(void *context)
{
    Editor *editor = context;
    if (!editor->is_reading || editor->is_hidden)
        return;
    const LineInfoW *info = el_wline(editor->line);
    int rows = ((int)strlen(editor->prompt) +
                MAX(wcswidth(info->buffer, info->cursor - info->buffer), 0)) /
               screen_width();
    fflush(stdout);
    dprintf(STDOUT_FILENO, rows ? "\033[%dA\r\033[J" : "\r\033[J", rows);
    editor->is_hidden = true;
}

static void end_partial_line(Editor *editor)
{
    Output *output = &editor->repl->app->session.output;
    if (output->ends_mid_line && output->fd == STDOUT_FILENO)
        write_all(STDOUT_FILENO, "\n", 1);
    output->ends_mid_line = false;
}

static void reveal(Editor *editor)
{
    if (!editor->is_hidden)
        return;
    end_partial_line(editor);
    editor->is_hidden = false;
    el_set(editor->line, EL_REFRESH);
    fflush(stdout);
}

// Returns false at Ctrl-C, or when the REPL must end.
static bool read_more(Editor *editor)
{
    Session *session = &editor->repl->app->session;
    for (bool readable = false; !readable;) {
        readable = session_wait(session, STDIN_FILENO);
        repl_tend(editor->repl);
        reveal(editor);
        if (session->stopping || editor->repl->quitting)
            return false;
    }
    text_reserve(&editor->typed, 4096);
    ssize_t got = read(STDIN_FILENO, editor->typed.bytes + editor->typed.length, 4096);
    editor->typed.length += MAX(got, 0);
    editor->repl->quitting |= got <= 0;
    return got > 0;
}

static void consume(Editor *editor, size_t count)
{
    memmove(editor->typed.bytes, editor->typed.bytes + count, editor->typed.length -= count);
}

static void skip_paste_marks(Editor *editor)
{
    for (const char *next; starts_with(next = text_string(&editor->typed), paste_start) ||
                           starts_with(next, paste_end);) {
        editor->in_paste = starts_with(next, paste_start);
        consume(editor, strlen(paste_start));
    }
}

static int read_key(EditLine *line, wchar_t *key)
{
    Editor *editor = editor_of(line);
    size_t size;
    do {
        skip_paste_marks(editor);
        size = editor->typed.length
                   ? mbrtowc(key, editor->typed.bytes, editor->typed.length, &(mbstate_t){0})
                   : (size_t)-2;
    } while (size == (size_t)-2 && read_more(editor));
    if (size == (size_t)-2) {
        editor->was_cancelled = !editor->repl->quitting;
        errno = EINTR;
        return -1;
    }
    if (size == (size_t)-1 || (editor->in_paste && *key == '\t'))
        *key = ' ';
    consume(editor, size == (size_t)-1 ? 1 : MAX(size, 1));
    return 1;
}

static void show_candidates(Editor *editor, const Strings *words)
{
    size_t shown = MIN(words->count, MOST_CANDIDATES), width = 0;
    for (size_t i = 0; i < shown; i++)
        width = MAX(width, strlen(words->at[i]) + 2);
    size_t columns = MAX(screen_width() / MAX(width, 1), 1);
    hide(editor);
    for (size_t i = 0; i < shown; i++)
        printf("%-*s%s", (int)((i + 1) % columns ? width : 0), words->at[i],
               (i + 1) % columns && i + 1 < shown ? "" : "\n");
    if (shown < words->count)
        printf("and %zu more\n", words->count - shown);
    reveal(editor);
}

static unsigned char complete_word(EditLine *line, int key UNUSED)
{
    Editor *editor = editor_of(line);
    App *app = editor->repl->app;
    const LineInfo *info = el_line(line);
    Arena *arena = app->workspace.arena = app->diagnostics.arena = arena_new();
    const char *text = arena_strndup(arena, info->buffer, info->cursor - info->buffer);
    size_t start;
    Strings words = complete(app, text, &start);
    size_t typed = strlen(text + start), common = typed;
    while (words.count && words.at[0][common] && words.at[0][common] == LAST(words)[common])
        common++;
    if (common > typed)
        el_insertstr(line, arena_strndup(arena, words.at[0] + typed, common - typed));
    else if (words.count > 1)
        show_candidates(editor, &words);
    app->workspace.arena = app->arena;
    app->diagnostics = (Diagnostics){.arena = app->arena};
    arena_free(arena);
    return words.count ? CC_REFRESH : CC_REFRESH_BEEP;
}

// What was traced can be sensitive, so the history is private. Under sudo, HOME may still be
// another user's, and root must not write through a folder that they control.
static const char *prepare_history_file(Arena *arena)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if ((!state || *state != '/') && !home)
        return NULL;
    char *path = state && *state == '/'
                     ? arena_printf(arena, "%s/sonde/history", state)
                     : arena_printf(arena, "%s/.local/state/sonde/history", home);
    struct stat status;
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
        if (stat(path, &status) || (status.st_uid && status.st_uid != geteuid()) ||
            (status.st_mode & S_IWOTH && !(status.st_mode & S_ISVTX)))
            return NULL;
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    bool is_private = fd >= 0 && !fchmod(fd, 0600);
    if (fd >= 0)
        close(fd);
    return is_private ? path : NULL;
}

Editor *editor_open(Repl *repl)
{
    Editor *editor = NEW(repl->app->arena, Editor, repl, el_init("sonde", stdin, stdout, stderr),
                         history_init(), prepare_history_file(repl->app->arena));
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LENGTH);
    history(editor->history, &event, H_SETUNIQUE, 1);
    if (editor->history_path)
        history(editor->history, &event, H_LOAD, editor->history_path);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_PROMPT, prompt_of);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_GETCFN, read_key);
    el_set(editor->line, EL_ADDFN, "complete", "Complete a word", complete_word);
    el_set(editor->line, EL_BIND, "^I", "complete", NULL);
    el_set(editor->line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(editor->line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(editor->line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    repl->app->session.output.make_room = hide;
    repl->app->session.output.context = editor;
    return editor;
}

static void clear_interrupt(Editor *editor)
{
    Session *session = &editor->repl->app->session;
    if (session->stop_signal == SIGINT) {
        session->stopping = false;
        session->stop_signal = 0;
    }
}

const char *editor_read(Editor *editor, const char *prompt, bool *cancelled)
{
    int length;
    clear_interrupt(editor);
    end_partial_line(editor);
    el_resize(editor->line);
    editor->prompt = prompt;
    editor->was_cancelled = false;
    write_all(STDOUT_FILENO, paste_on, strlen(paste_on));
    // libedit shows the prompt first, and keys typed at once would go to the line discipline.
    el_set(editor->line, EL_PREP_TERM, 1);
    editor->is_reading = true;
    const char *text = el_gets(editor->line, &length);
    editor->is_reading = false;
    write_all(STDOUT_FILENO, paste_off, strlen(paste_off));
    *cancelled = editor->was_cancelled;
    if (!text || *cancelled)
        dprintf(STDOUT_FILENO, "%s\n",
                *cancelled && editor->repl->clauses.count
                    ? "^C (clauses go on; :detach all stops them)"
                    : (*cancelled ? "^C" : ""));
    clear_interrupt(editor);
    return *cancelled ? NULL : text;
}

// Without the terminal's paste marks, a line that can only go on with a clause gives a paste away.
bool editor_paste_continues(Editor *editor)
{
    skip_paste_marks(editor);
    const char *next = text_string(&editor->typed);
    next += strspn(next, " \t\r\n");
    return editor->in_paste || *next == '{' || (*next == '/' && !strchr("/*", next[1]));
}

void editor_remember(Editor *editor, const char *input)
{
    HistEvent event;
    Text entry = {0};
    text_append(&entry, input, strlen(input) - ends_with(input, "\n"));
    history(editor->history, &event, H_ENTER, text_string(&entry));
    text_free(&entry);
    if (editor->history_path)
        history(editor->history, &event, H_SAVE, editor->history_path);
}

bool editor_wait_for_key(Editor *editor, uint64_t until)
{
    Session *session = &editor->repl->app->session;
    bool pressed = false;
    el_set(editor->line, EL_PREP_TERM, 1);
    session->wake_time = until;
    while (!pressed && !session->stopping && system_clock(CLOCK_MONOTONIC) < until)
        pressed = session_wait(session, STDIN_FILENO);
    session->wake_time = 0;
    tcflush(STDIN_FILENO, TCIFLUSH);
    el_set(editor->line, EL_PREP_TERM, 0);
    return pressed || session->stopping;
}

void editor_close(Editor *editor)
{
    if (!editor)
        return;
    editor->repl->app->session.output.make_room = NULL;
    el_end(editor->line);
    history_end(editor->history);
    text_free(&editor->typed);
}
