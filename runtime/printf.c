// Applies a parsed format to values.
#include <stdio.h>

#include "runtime/render.h"

static void render_gfp(Text *out, uint64_t flags)
{
    // The usual combinations first, spelt by the flags that they are made of.
    static const char *const names[][2] = {
        {"GFP_HIGHUSER_MOVABLE", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS HARDWALL HIGHMEM MOVABLE"},
        {"GFP_HIGHUSER", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS HARDWALL HIGHMEM"},
        {"GFP_USER", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS HARDWALL"},
        {"GFP_KERNEL_ACCOUNT", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS ACCOUNT"},
        {"GFP_KERNEL", "DIRECT_RECLAIM KSWAPD_RECLAIM IO FS"},
        {"GFP_NOFS", "DIRECT_RECLAIM KSWAPD_RECLAIM IO"},
        {"GFP_ATOMIC", "HIGH KSWAPD_RECLAIM"},
        {"GFP_NOIO", "DIRECT_RECLAIM KSWAPD_RECLAIM"},
        {"GFP_NOWAIT", "KSWAPD_RECLAIM NOWARN"},
        {"GFP_DMA", "DMA"},
        {"GFP_DMA32", "DMA32"},
    };
    static const char *const bits[] = {
        "DMA",   "HIGHMEM",    "DMA32",         "MOVABLE",  "RECLAIMABLE",    "HIGH",
        "IO",    "FS",         "ZERO",          NULL,       "DIRECT_RECLAIM", "KSWAPD_RECLAIM",
        "WRITE", "NOWARN",     "RETRY_MAYFAIL", "NOFAIL",   "NORETRY",        "MEMALLOC",
        "COMP",  "NOMEMALLOC", "HARDWALL",      "THISNODE", "ACCOUNT",        "ZEROTAGS"};
    size_t start = out->length;
    for (size_t i = 0; i < COUNT_OF(names) + COUNT_OF(bits); i++) {
        bool is_single = i >= COUNT_OF(names);
        uint64_t mask = 0;
        for (size_t bit = 0; bit < COUNT_OF(bits); bit++)
            mask |= (uint64_t)(bits[bit] && (is_single ? bit == i - COUNT_OF(names)
                                                       : is_word_in(bits[bit], names[i][1])))
                    << bit;
        if (!mask || (flags & mask) != mask)
            continue;
        text_printf(out, "%s%s%s", out->length > start ? "|" : "", is_single ? "__GFP_" : "",
                    is_single ? bits[i - COUNT_OF(names)] : names[i][0]);
        flags &= ~mask;
    }
    if (flags || out->length == start)
        text_printf(out, "%s%#lx", out->length > start ? "|" : "", flags);
}

// Returns whether it has also padded the field.
static bool render_number(const Renderer *renderer, Text *out, const FormatPiece *piece,
                          uint64_t value)
{
    char conversion = piece->conversion;
    bool is_signed = conversion == 'd' || conversion == 'i';
    if (conversion == 'g') {
        render_gfp(out, value);
    } else if (conversion == 'c') {
        plain_style.text(renderer, out, (const char *)&value, 1, true);
    } else if (conversion == 'p') {
        text_printf(out, "%#lx", value);
    } else if (piece->plain && (is_signed || conversion == 'u')) {
        text_integer(out, type_wrap(type_integer(piece->bytes, is_signed), value), is_signed);
    } else {
        char format[32];
        snprintf(format, sizeof format, "%%%.8s*.*l%c", piece->flags, conversion);
        text_printf(out, format, piece->width < 0 ? 0 : piece->width, piece->precision,
                    type_wrap(type_integer(piece->bytes, is_signed), value));
        return true;
    }
    return false;
}

static void pad(Text *out, size_t start, const FormatPiece *piece)
{
    size_t length = out->length - start;
    if (piece->width <= (int)length)
        return;
    size_t missing = piece->width - length;
    text_repeat(out, ' ', missing);
    if (!piece->left) {
        memmove(out->bytes + start + missing, out->bytes + start, length);
        memset(out->bytes + start, ' ', missing);
    }
}

static void render_piece(const Renderer *renderer, Text *out, const FormatPiece *piece,
                         Argument argument)
{
    size_t start = out->length;
    if (piece->conversion == 'r')
        render_buffer(out, argument.type, argument.data, piece->variant);
    else if (piece->conversion == 's')
        render(renderer, &plain_style, out, argument.type, argument.data);
    else if (render_number(renderer, out, piece, read_integer(argument.type, argument.data)))
        return;
    if (piece->conversion == 's' && piece->precision >= 0 &&
        out->length - start > (size_t)piece->precision)
        out->length = start + piece->precision;
    pad(out, start, piece);
}

// The quote that is open at the end of a shell command, or 0. Inside $(...), quoting starts anew.
static char open_quote(const char *command, size_t length)
{
    char outer[32], quote = '\0';
    size_t depth = 0;
    for (const char *at = command; at < command + length; at++) {
        if (*at == '\\' && quote != '\'') {
            at++;
        } else if (quote ? *at == quote : *at == '\'' || *at == '"') {
            quote = quote ? '\0' : *at;
        } else if (*at == '(' && depth < sizeof outer &&
                   (!quote || (quote == '"' && at[-1] == '$'))) {
            outer[depth++] = quote;
            quote = '\0';
        } else if (*at == ')' && !quote && depth) {
            quote = outer[--depth];
        }
    }
    return quote;
}

// Traced text never appears in the command. It is the shell's positional parameter, and the
// command refers to that, so nothing in it can be syntax.
static void refer_to_parameter(Text *out, size_t number)
{
    char quote = open_quote(out->bytes, out->length);
    text_printf(out, quote == '\'' ? "'\"${%zu}\"'" : (quote ? "${%zu}" : "\"${%zu}\""), number);
}

void render_format(const Renderer *renderer, Text *out, const Format *format,
                   const Argument *arguments, ShellWords *shell)
{
    for (size_t i = 0; i < format->count; i++) {
        const FormatPiece *piece = &format->at[i];
        text_append(out, piece->literal, piece->literal_length);
        if (!piece->conversion)
            return;
        bool is_traced =
            shell && strchr("src", piece->conversion) && !arguments[i].type->from_script;
        if (!is_traced) {
            render_piece(renderer, out, piece, arguments[i]);
            continue;
        }
        Text word = {0};
        render_piece(renderer, &word, piece, arguments[i]);
        PUSH(shell->arena, shell->words, text_finish(&word, shell->arena));
        refer_to_parameter(out, shell->words.count);
    }
}
