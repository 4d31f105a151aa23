// A flame graph, as one SVG with its own script for zooming and searching.
#include <stdlib.h>
#include <sys/param.h>

#include "runtime/output.h"

EMBED(flamegraph_script, "runtime/flamegraph.js");

enum {
    WIDTH = 1200,
    MARGIN = 10,
    ROW = 17,
    ABOVE = 50,
    BELOW = 30,
    CHARACTER = 7,
    FINEST_PART = 50000
};

typedef struct Box {
    const char *name; // after the mark of its kind
    uint64_t count;
    Table by_name;
    VEC(struct Box *) children;
} Box;

static int build_tree(Arena *arena, Box *root, char *folded)
{
    int deepest = 0;
    for (char *line; (line = next_line(&folded));) {
        char *space = strrchr(line, ' ');
        int64_t count = strtoll(space + 1, NULL, 10);
        *space = '\0';
        Box *box = root;
        root->count += MAX(count, 0);
        for (int depth = 1; count > 0 && line; depth++) {
            char *name = strsep(&line, ";");
            void **place = table_place(arena, &box->by_name, name);
            if (!*place)
                PUSH(arena, box->children, *place = NEW(arena, Box, .name = name));
            box = *place;
            box->count += count;
            deepest = MAX(deepest, depth);
        }
    }
    return deepest;
}

static void add_escaped(Text *out, const char *text, size_t most)
{
    for (size_t size, length = strlen(text); length && most;
         text += MAX(size, 1), length -= MAX(size, 1), most--) {
        uint32_t character = (unsigned char)*text;
        size = character < 0x80 ? 1 : utf8_character(text, length, &character);
        if (!size || character == 0xfffe || character == 0xffff) // not allowed in XML
            text_char(out, '?');
        else if (character < 0x80 && strchr("<>&\"'", (int)character))
            text_printf(out, "&#%u;", character);
        else
            text_append(out, text, size);
    }
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(Box *const *)a)->name + 1, (*(Box *const *)b)->name + 1);
}

// Kernel frames are warm and user frames cool. The name picks the shade, so a function keeps its
// own.
static void add_colour(Text *out, const char *name)
{
    unsigned hash = 0;
    for (const char *c = name; *c; c++)
        hash = hash * 31 + (unsigned char)*c;
    if (*name == '-')
        text_printf(out, "hsl(0,0%%,%u%%)", 78 + hash % 8);
    else
        text_printf(out, "hsl(%u,%u%%,%u%%)", (*name == 'k' ? 18 : 188) + hash % 24,
                    *name == 'k' ? 90 : 60, 64 + hash / 24 % 12);
}

static void draw_box(Text *out, Box *box, uint64_t start, uint64_t total, int y)
{
    double scale = (double)(WIDTH - 2 * MARGIN) / (double)total, x = MARGIN + (double)start * scale,
           width = (double)box->count * scale;
    if (box->count < total / FINEST_PART)
        return;
    text_printf(out, "<g data-start=\"%lu\" data-count=\"%lu\" data-kind=\"%c\"><title>", start,
                box->count, *box->name);
    add_escaped(out, box->name + 1, SIZE_MAX);
    text_printf(out,
                " (%lu, %.2f%%)</title><rect x=\"%.2f\" y=\"%d\" width=\"%.2f\" height=\"%d\" "
                "rx=\"2\" fill=\"",
                box->count, 100.0 * (double)box->count / (double)total, x, y, width, ROW - 1);
    add_colour(out, box->name);
    text_printf(out, "\"/><text x=\"%.2f\" y=\"%d\">", x + 3, y + ROW - 5);
    add_escaped(out, box->name + 1, width > 3 * CHARACTER ? (size_t)((width - 6) / CHARACTER) : 0);
    text_add(out, "</text></g>\n");
    SORT(box->children, by_name);
    EACH (each, box->children) {
        draw_box(out, *each, start, total, y - ROW);
        start += (*each)->count;
    }
}

void draw_flamegraph(Text *out, char *folded)
{
    Arena *arena = arena_new();
    Box root = {.name = "-all"};
    int height = ABOVE + ROW * (build_tree(arena, &root, folded) + 1) + BELOW;
    text_printf(out,
                "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%%\" viewBox=\"0 0 %d %d\">\n"
                "<style>text{font:11.6px monospace;fill:#111}g,.button{cursor:pointer}g:hover "
                "rect{stroke:#111;stroke-width:.5}"
                ".found rect{fill:#e754e0}.outside{opacity:.45}.button{fill:#0645ad}</style>\n"
                "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
                "<text x=\"%d\" y=\"22\" style=\"font-size:16px\">Flame graph</text>\n"
                "<text x=\"140\" y=\"22\"><tspan fill=\"hsl(28,90%%,50%%)\">&#9632;</tspan> kernel "
                "<tspan fill=\"hsl(200,60%%,55%%)\">&#9632;</tspan> user</text>\n"
                "<text id=\"reset\" class=\"button\" x=\"%d\" y=\"22\">Reset zoom</text>\n"
                "<text id=\"search\" class=\"button\" x=\"%d\" y=\"22\">Search (/)</text>\n"
                "<text id=\"status\" x=\"%d\" y=\"%d\">%s</text>\n",
                WIDTH, height, MARGIN, WIDTH - 190, WIDTH - 85, MARGIN, height - 10,
                root.count ? "Click a frame to zoom." : "No stacks were recorded.");
    if (root.count)
        draw_box(out, &root, 0, root.count, height - BELOW - ROW);
    text_printf(out,
                "<script><![CDATA[\nconst WIDTH = %d, MARGIN = %d, CHARACTER = "
                "%d;\n%s]]></script>\n</svg>\n",
                WIDTH, MARGIN, CHARACTER, flamegraph_script);
    arena_free(arena);
}
