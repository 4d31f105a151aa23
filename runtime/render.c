#include "runtime/render.h"

#include <sys/param.h>
#include <wchar.h>

enum { DEEPEST_VALUE = 64 };

size_t utf8_character(const char *bytes, size_t length, uint32_t *character)
{
    wchar_t wide = 0;
    size_t size = mbrtowc(&wide, bytes, length, &(mbstate_t){0});
    *character = wide;
    return size > 4 || wide > 0x10ffff ? 0 : size;
}

static void escape(Text *out, const char *bytes, size_t length, bool quoted)
{
    for (size_t i = 0, size; i < length; i += MAX(size, 1)) {
        uint32_t character = (unsigned char)bytes[i];
        size = character < 0x80 ? 1 : utf8_character(bytes + i, length - i, &character);
        bool is_layout = character == '\n' || character == '\t';
        if (size && quoted && (is_layout || character == '"' || character == '\\'))
            text_printf(out, "\\%c", is_layout ? "tn"[character - '\t'] : (char)character);
        else if (size && (is_layout || (character >= ' ' && character < 0x7f) || character >= 0xa0))
            text_append(out, bytes + i, size);
        else
            for (size_t at = i; at < i + MAX(size, 1); at++)
                text_printf(out, "\\x%02x", (unsigned char)bytes[at]);
    }
}

static void plain_text(const Renderer *renderer, Text *out, const char *bytes, size_t length,
                       bool is_traced)
{
    if (is_traced && renderer->for_terminal)
        escape(out, bytes, length, false);
    else
        text_append(out, bytes, length);
}

static void quoted_text(const Renderer *renderer UNUSED, Text *out, const char *bytes,
                        size_t length, bool is_traced UNUSED)
{
    text_char(out, '"');
    escape(out, bytes, length, true);
    text_char(out, '"');
}

// A byte that is no part of a UTF-8 character becomes the character with its number.
void json_quote(Text *out, const char *bytes, size_t length)
{
    static const char special[] = "\"\\\n\t\r", letters[] = "\"\\ntr";
    text_char(out, '"');
    for (size_t i = 0, plain = 0; i <= length; i++) {
        unsigned char c = i < length ? bytes[i] : '\0';
        if (c >= ' ' && c < 0x7f && c != '"' && c != '\\')
            continue;
        uint32_t character = 0;
        size_t size = c > 0x7f ? utf8_character(bytes + i, length - i, &character) : 0;
        if (size && character >= 0xa0) {
            i += size - 1;
            continue;
        }
        text_append(out, bytes + plain, i - plain);
        if (c && strchr(special, c))
            text_append(out, (char[]){'\\', letters[strchr(special, c) - special]}, 2);
        else if (i < length)
            text_printf(out, "\\u%04x", size ? character : c);
        i += size ? size - 1 : 0;
        plain = i + 1;
    }
    text_char(out, '"');
}

static void json_text(const Renderer *renderer UNUSED, Text *out, const char *bytes, size_t length,
                      bool is_traced UNUSED)
{
    json_quote(out, bytes, length);
}

#define TEXT_PUNCTUATION {"[", ",", "]"}, {"{ ", ", ", " }"}, ".", " = ", "?", false

const Style plain_style = {{"(", ", ", ")"}, TEXT_PUNCTUATION, plain_text};
const Style quoted_style = {{"(", ", ", ")"}, TEXT_PUNCTUATION, quoted_text};
const Style key_style = {{"(", ",", ")"}, TEXT_PUNCTUATION, plain_text};
const Style json_style = {
    {"[", ",", "]"}, {"[", ",", "]"}, {"{", ", ", "}"}, "\"", "\": ", "null", true, json_text};

uint64_t read_integer(const Type *type, const void *data)
{
    uint64_t value = 0;
    if (type->size >= 8 || type->kind == TY_NAME)
        memcpy(&value, data, 8);
    else
        memcpy(&value, data, type->size);
    return type_wrap(type, value);
}

static uint64_t read_bits(const Field *field, const char *data)
{
    unsigned __int128 bits = 0;
    memcpy(&bits, data + field->offset, (field->bit_offset + field->bit_width + 7) / 8);
    uint64_t top = (uint64_t)(bits >> field->bit_offset) << (64 - field->bit_width);
    return field->type->is_signed ? (uint64_t)((int64_t)top >> (64 - field->bit_width))
                                  : top >> (64 - field->bit_width);
}

void render_buffer(Text *out, const Type *type, const void *data, char variant)
{
    const unsigned char *bytes = (const unsigned char *)data + 8;
    for (size_t i = 0; i < MIN(*(const uint64_t *)data, type->size - 8); i++) {
        if (variant == 'h')
            text_printf(out, i ? " %02x" : "%02x", bytes[i]);
        else if (variant || bytes[i] < ' ' || bytes[i] > '~')
            text_printf(out, "\\x%02x", bytes[i]);
        else
            text_char(out, (char)bytes[i]);
    }
}

typedef struct {
    const Renderer *renderer;
    const Style *style;
    Text *out;
    int depth;
} Walk;

static void walk(Walk *state, const Type *type, const char *data);

static void walk_fields(Walk *state, const Type *type, const char *data, const char *between,
                        bool *first)
{
    EACH (field, *type_fields(type)) {
        size_t size =
            field->bit_width ? (field->bit_offset + field->bit_width + 7U) / 8 : field->type->size;
        if (type->kind == TY_STRUCT && (uint64_t)field->offset + size > type->size)
            continue; // corrupt debug information
        if (field->offset_in_vtable)
            continue; // a virtual base, which need not lie within these bytes
        if (same(field->name, "")) {
            if (field->type->kind == TY_STRUCT && state->depth++ < DEEPEST_VALUE)
                walk_fields(state, field->type, data + field->offset, between, first);
            state->depth -= field->type->kind == TY_STRUCT;
            continue;
        }
        text_add(state->out, *first ? "" : between);
        *first = false;
        if (field->name)
            text_printf(state->out, "%s%s%s", state->style->before_name, field->name,
                        state->style->after_name);
        uint64_t bits = field->bit_width ? read_bits(field, data) : 0;
        bool is_bits = field->bit_width && type_is_integral(field->type);
        walk(state, field->bit_width && !is_bits ? &type_uint64 : field->type,
             field->bit_width ? (const char *)&bits : data + field->offset);
    }
}

static void walk_elements(Walk *state, const Type *element, const char *data, size_t count)
{
    text_add(state->out, state->style->array.open);
    for (size_t i = 0; i < count; i++) {
        text_add(state->out, i ? state->style->array.between : "");
        walk(state, element, data + i * element->size);
    }
    text_add(state->out, state->style->array.close);
}

static void walk_string(Walk *state, const Type *type, const char *data)
{
    const Config *config = state->renderer->config;
    size_t length = strnlen(data, type->size);
    if (length < config->max_strlen || type->size != config->max_strlen + 1 || type->from_script) {
        state->style->text(state->renderer, state->out, data, length, !type->from_script);
        return;
    }
    Text cut = {0};
    text_append(&cut, data, length);
    text_add(&cut, config->str_trunc_trailer);
    state->style->text(state->renderer, state->out, cut.bytes, cut.length, true);
    text_free(&cut);
}

static void walk_presented(Walk *state, const Type *type, const char *data)
{
    Text text = {0};
    if (type->kind == TY_BUFFER)
        render_buffer(&text, type, data, 0);
    else
        (type->kind == TY_STACK ? present_stack : present_opaque)(state->renderer, &text, type,
                                                                  data);
    bool needs_no_quotes = state->style == &quoted_style && type->kind != TY_BUFFER;
    (needs_no_quotes ? plain_text : state->style->text)(state->renderer, state->out,
                                                        text_string(&text), text.length,
                                                        !same(type->name, "timestamp"));
    text_free(&text);
}

static void walk_scalar(Walk *state, const Type *type, uint64_t value)
{
    bool plain = state->style->numbers_only;
    const char *name = type->kind == TY_BOOL ? (value ? "true" : "false") : NULL;
    if (type->enumerators.count && !plain)
        name = type_enumerator_name(type, value);
    if (type->kind == TY_NAME) {
        name = names_text(state->renderer->names, value);
        state->style->text(state->renderer, state->out, name, strlen(name), true);
    } else if (name) {
        text_add(state->out, name);
    } else if (type->kind == TY_POINTER && !plain &&
               !(type->acts_as_integer && state->style != &quoted_style)) {
        text_printf(state->out, "0x%lx", value);
    } else {
        text_integer(state->out, value, type->is_signed);
    }
}

static void walk(Walk *state, const Type *type, const char *data)
{
    const Style *style = state->style;
    bool is_text = type->kind == TY_ARRAY && type->target->is_char &&
                   !same(type->target->name, "unsigned char");
    if (type_is_scalar(type)) {
        walk_scalar(state, type, read_integer(type, data));
    } else if (type->kind == TY_STRING || is_text) {
        walk_string(state, type, data);
    } else if (type->kind == TY_ARRAY) {
        walk_elements(state, type->target, data,
                      type->target->size ? type->size / type->target->size : 0);
    } else if (type->kind == TY_BUFFER && style->numbers_only) {
        walk_elements(state, &type_uint8, data + 8, MIN(*(const uint64_t *)data, type->size - 8));
    } else if ((type->kind == TY_STRUCT || type->kind == TY_TUPLE) &&
               state->depth < DEEPEST_VALUE) {
        const Brackets *brackets =
            type->kind == TY_TUPLE && !type_is_record(type) ? &style->tuple : &style->record;
        text_add(state->out, brackets->open);
        state->depth++;
        walk_fields(state, type, data, brackets->between, &(bool){true});
        state->depth--;
        text_add(state->out, brackets->close);
    } else if (type->kind == TY_BUFFER || type->kind == TY_STACK || type->kind == TY_OPAQUE) {
        walk_presented(state, type, data);
    } else {
        text_add(state->out, style->unknown);
    }
}

void render(const Renderer *renderer, const Style *style, Text *out, const Type *type,
            const void *data)
{
    walk(&(Walk){renderer, style, out, 0}, type, data);
}

void render_key(const Renderer *renderer, const Style *style, Text *out, const Type *type,
                const void *data)
{
    Walk state = {renderer, style, out, 0};
    if (type->kind == TY_TUPLE && !type_is_record(type))
        walk_fields(&state, type, data, style->tuple.between, &(bool){true});
    else
        walk(&state, type, data);
}
