// Serves /metrics with libmicrohttpd, from the session's own loop. Its sockets never block, so a
// slow client costs only the memory of its answer. The library is loaded only for --metrics.
#include <dlfcn.h>
#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>

#include "runtime/session.h"

// clang-format off
#define FUNCTIONS(X) \
    X(MHD_start_daemon) X(MHD_stop_daemon) X(MHD_run) X(MHD_get_daemon_info) \
    X(MHD_create_response_from_buffer) X(MHD_add_response_header) X(MHD_queue_response) \
    X(MHD_destroy_response)
// clang-format on

enum { MOST_CLIENTS = 32, CLIENT_SECONDS = 30 };

struct Metrics {
    struct MHD_Daemon *daemon;
#define AS_POINTER(name) typeof(name) *name; // NOLINT(bugprone-macro-parentheses)
    FUNCTIONS(AS_POINTER)
};

static void add_loss(Arena *arena, Text *out, Counter what, size_t index, uint64_t count)
{
    Text labels = {0};
    size_t line, column;
    span_position(what.span, &line, &column);
    prometheus_label(&labels, "kind", what.kind);
    prometheus_label(&labels, "subject", what.subject);
    prometheus_label(&labels, "place", arena_printf(arena, "%zu:%zu#%zu", line, column, index));
    text_printf(out, "sonde_losses_total{%s} %lu\n", text_finish(&labels, arena), count);
}

static void add_losses(const Session *session, Arena *arena, Text *out)
{
    text_add(out, "# HELP sonde_losses_total Updates, lines and hits that sonde could not "
                  "record.\n# TYPE sonde_losses_total counter\n");
    EACH (each, session->runs) {
        const Run *run = *each;
        for (size_t i = 0; i < run->program->counters.count; i++)
            if (!same(run->program->counters.at[i].kind, "hits"))
                add_loss(arena, out, run->program->counters.at[i], i, run->state->counters[i]);
        EACH (loaded, run->loaded)
            if (loaded->link_count)
                add_loss(arena, out,
                         (Counter){"missed", loaded->sites.at[0]->probe, NULL, loaded->unit->span},
                         loaded - run->loaded.at, loaded->misses);
    }
}

static void describe_session(const Session *session, Text *out)
{
    Renderer renderer = session->output.renderer;
    renderer.for_terminal = false;
    Arena *arena = arena_new();
    EACH (store, session->maps) {
        MapView view = map_read(arena, *store, (*store)->header->generation);
        map_view_sort(arena, &view);
        prometheus_map(&renderer, arena, &view, out);
    }
    add_losses(session, arena, out);
    arena_free(arena);
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version UNUSED,
                              const char *upload UNUSED, size_t *upload_size UNUSED,
                              void **state UNUSED)
{
    const Session *session = context;
    const struct Metrics *http = session->metrics;
    bool found = same(url, "/metrics") && is_word_in(method, "GET HEAD");
    Text body = {0};
    if (found)
        describe_session(session, &body);
    else
        text_add(&body, "The metrics are at /metrics.\n");
    struct MHD_Response *response =
        http->MHD_create_response_from_buffer(body.length, body.bytes, MHD_RESPMEM_MUST_COPY);
    text_free(&body);
    if (!response)
        return MHD_NO;
    http->MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                                  "text/plain; version=0.0.4; charset=utf-8");
    enum MHD_Result result =
        http->MHD_queue_response(connection, found ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND, response);
    http->MHD_destroy_response(response);
    return result;
}

static void stop(void *metrics)
{
    struct Metrics *http = metrics;
    http->MHD_stop_daemon(http->daemon);
}

bool metrics_open(Session *session, const char *address)
{
    void *library = dlopen("libmicrohttpd.so.12", RTLD_NOW);
    if (!library)
        return diag_error(session->diagnostics, NOWHERE, "--metrics needs libmicrohttpd: %s",
                          dlerror());
    struct Metrics *http = arena_alloc(session->arena, sizeof *http);
#define LOOK_UP(name) http->name = (typeof(http->name))dlsym(library, #name);
    FUNCTIONS(LOOK_UP)
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    size_t bracket = *address == '[';
    const char *host =
        colon && colon > address + 2 * bracket
            ? arena_strndup(session->arena, address + bracket, colon - address - 2 * bracket)
            : "127.0.0.1";
    uint64_t number;
    struct addrinfo *found;
    int error = parse_number(port, &number) && number - 1 < UINT16_MAX
                    ? getaddrinfo(host, port,
                                  &(struct addrinfo){.ai_socktype = SOCK_STREAM,
                                                     .ai_flags = AI_NUMERICSERV},
                                  &found)
                    : EAI_SERVICE;
    if (error)
        return diag_error(session->diagnostics, NOWHERE,
                          "--metrics takes [HOST:]PORT, not '%s': %s", address,
                          gai_strerror(error));
    http->daemon = http->MHD_start_daemon(
        MHD_USE_EPOLL | (found->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0), 0, NULL, NULL, answer,
        session, MHD_OPTION_SOCK_ADDR, found->ai_addr, MHD_OPTION_CONNECTION_LIMIT, MOST_CLIENTS,
        MHD_OPTION_CONNECTION_TIMEOUT, CLIENT_SECONDS, MHD_OPTION_END);
    freeaddrinfo(found);
    if (!http->daemon)
        return diag_error(session->diagnostics, NOWHERE, "cannot listen on %s port %s: %s", host,
                          port, strerror(errno));
    arena_defer(session->arena, stop, session->metrics = http);
    return true;
}

int metrics_descriptor(const Session *session)
{
    const struct Metrics *http = session->metrics;
    return http ? http->MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd : -1;
}

void metrics_serve(Session *session)
{
    if (session->metrics)
        session->metrics->MHD_run(session->metrics->daemon);
}
