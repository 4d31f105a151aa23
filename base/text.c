#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

void text_reserve(Text *text, size_t more)
{
    if (text->length + more < text->capacity)
        return;
    text->capacity = (text->length + more) * 2 + 64;
    char *larger = realloc(text->bytes, text->capacity);
    if (!larger)
        abort();
    text->bytes = larger;
}

void text_repeat(Text *text, char c, size_t times)
{
    text_reserve(text, times);
    memset(text->bytes + text->length, c, times);
    text->length += times;
}

// Several times faster than printf, which matters at millions of lines a second.
void text_integer(Text *text, uint64_t value, bool is_signed)
{
    char digits[21];
    char *first = digits + sizeof digits;
    bool negative = is_signed && (int64_t)value < 0;
    uint64_t rest = negative ? -value : value;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (negative)
        *--first = '-';
    text_append(text, first, digits + sizeof digits - first);
}

void text_printf(Text *text, const char *format, ...)
{
    for (size_t room = 64;;) {
        text_reserve(text, room);
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(text->bytes + text->length, room + 1, format, arguments);
        va_end(arguments);
        if (length <= (int)room) {
            text->length += MAX(length, 0);
            return;
        }
        room = length;
    }
}

const char *text_string(Text *text)
{
    text_reserve(text, 0);
    text->bytes[text->length] = '\0';
    return text->bytes;
}

void text_free(Text *text)
{
    free(text->bytes);
    *text = (Text){0};
}

char *text_finish(Text *text, Arena *arena)
{
    char *string = arena_strndup(arena, text->bytes, text->length);
    text_free(text);
    return string;
}

char *read_descriptor(Arena *arena, int fd, size_t limit, size_t *size)
{
    Text text = {0};
    for (;;) {
        text_reserve(&text, 4096);
        ssize_t got = read(fd, text.bytes + text.length, text.capacity - text.length - 1);
        if (got == 0)
            break;
        if (got < 0 || (text.length += got) > limit) {
            int error = got < 0 ? errno : EFBIG;
            text_free(&text);
            errno = error;
            return NULL;
        }
    }
    if (size)
        *size = text.length;
    text_string(&text);
    arena_defer(arena, free, text.bytes);
    return text.bytes;
}

bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return !stat(path, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

char *read_file(Arena *arena, const char *path, size_t limit, size_t *size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    char *bytes = read_descriptor(arena, fd, limit, size);
    close(fd);
    return bytes;
}

bool write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(fd, (const char *)bytes + done, size - done);
        if (wrote < 0 && errno == EAGAIN) // whoever shares the descriptor has made it non-blocking
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (wrote < 0 && errno != EINTR)
            return false;
        done += MAX(wrote, 0);
    }
    return true;
}

char *next_line(char **cursor)
{
    return *cursor && **cursor ? strsep(cursor, "\n") : NULL;
}

Strings split(Arena *arena, const char *text, const char *separators)
{
    Strings words = {0};
    char *state;
    char *word = strtok_r(arena_strdup(arena, text), separators, &state);
    for (; word; word = strtok_r(NULL, separators, &state))
        PUSH(arena, words, word);
    return words;
}

bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && !strcmp(text + length - tail, suffix);
}

bool is_word_in(const char *word, const char *words)
{
    size_t length = strlen(word);
    for (const char *at = words; length && at && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

bool has_wildcard(const char *pattern)
{
    return strchr(pattern, '*');
}

// Not fnmatch: only `*` is special, because C++ and Go symbols contain brackets.
bool wildcard_match(const char *pattern, const char *text)
{
    const char *star = NULL, *resume = NULL;
    while (*text) {
        if (*pattern == '*') {
            star = ++pattern;
            resume = text;
            if (!*pattern)
                return true;
        } else if (*pattern == *text) {
            pattern++;
            text++;
        } else if (star) {
            pattern = star;
            text = ++resume;
        } else {
            return false;
        }
    }
    while (*pattern == '*')
        pattern++;
    return !*pattern;
}

int compare_strings(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool scale_by_suffix(const char *suffix, uint64_t *value)
{
    static const struct {
        const char *name;
        uint64_t nanoseconds;
    } units[] = {{"ns", 1},          {"us", 1000},         {"ms", 1000000},      {"s", 1000000000},
                 {"m", 60000000000}, {"h", 3600000000000}, {"d", 86400000000000}};
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (same(suffix, units[i].name))
            return !__builtin_mul_overflow(*value, units[i].nanoseconds, value);
    if (tolower(suffix[0]) == 'e' && isdigit(suffix[1])) {
        char *end;
        for (unsigned long power = strtoul(suffix + 1, &end, 10); power && *value; power--)
            if (__builtin_mul_overflow(*value, 10, value))
                return false;
        suffix = end;
    }
    return strlen(suffix) <= 3 && !suffix[strspn(suffix, "uUlL")];
}

bool parse_number(const char *text, uint64_t *value)
{
    char digits[80];
    size_t length = 0;
    if (!isdigit((unsigned char)*text) || strlen(text) >= sizeof digits)
        return false;
    for (; *text; text++)
        if (*text != '_')
            digits[length++] = *text;
    digits[length] = '\0';
    char *suffix;
    errno = 0;
    *value = strtoull(digits, &suffix, 0);
    return !errno && scale_by_suffix(suffix, value);
}

bool parse_duration(const char *text, uint64_t *nanoseconds)
{
    bool is_bare = !text[strspn(text, "0123456789")];
    return parse_number(text, nanoseconds) && (!is_bare || scale_by_suffix("s", nanoseconds)) &&
           *nanoseconds - 1 < INT64_MAX;
}

bool parse_signed_number(const char *text, uint64_t *value, bool *negative)
{
    *negative = *text == '-';
    if (!parse_number(text + *negative, value) || (*negative && *value > 1ULL << 63))
        return false;
    *value = *negative ? -*value : *value;
    return true;
}

enum { LONGEST_COMPARED = 96 };

static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t row[LONGEST_COMPARED + 1];
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_length; j++) {
            size_t best = MIN(diagonal + (a[i - 1] != b[j - 1]), MIN(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[b_length];
}

void nearest_consider(Nearest *nearest, const char *candidate)
{
    size_t wanted = strlen(nearest->wanted), length = strlen(candidate);
    size_t allowed = nearest->best ? nearest->distance - 1 : MIN(MAX(wanted / 3, 2), wanted / 2);
    if (length > LONGEST_COMPARED || MAX(wanted, length) - MIN(wanted, length) > allowed)
        return;
    size_t distance = edit_distance(nearest->wanted, wanted, candidate, length);
    if (distance && distance <= allowed) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}
