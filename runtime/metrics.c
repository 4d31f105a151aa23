// Serves /metrics with libmicrohttpd, from the session's own loop. Its sockets never block, so a
// slow client costs only the memory of its answer. The library is loaded only for --metrics.
#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>

#include "base/library.h"
#include "runtime/session.h"

// clang-format off
#define FUNCTIONS(X) \
    X(MHD_start_daemon) X(MHD_stop_daemon) X(MHD_run) X(MHD_get_daemon_info) \
    X(MHD_create_response_from_buffer) X(MHD_add_response_header) X(MHD_queue_response) \
    X(MHD_destroy_response) X(MHD_get_connection_info)
// clang-format on

// The library's own limit is higher, since it takes a turn or two to drop a connection.
enum { MOST_CLIENTS = 32, MOST_CONNECTIONS = 4 * MOST_CLIENTS, CLIENT_SECONDS = 30 };

struct Metrics {
    FUNCTIONS(LIBRARY_POINTER)
    struct MHD_Daemon *daemon;
    struct MHD_Connection *clients[MOST_CLIENTS]; // the one that asked longest ago is first
    size_t client_count;
};

static void forget_client(struct Metrics *http, const struct MHD_Connection *connection)
{
    size_t kept = 0;
    for (size_t i = 0; i < http->client_count; i++)
        if (http->clients[i] != connection)
            http->clients[kept++] = http->clients[i];
    http->client_count = kept;
}

// So that idle connections can never keep a scrape out, the idlest makes room.
static void note_active_client(struct Metrics *http, struct MHD_Connection *connection)
{
    forget_client(http, connection);
    if (http->client_count == MOST_CLIENTS) {
        struct MHD_Connection *idlest = http->clients[0];
        shutdown(
            http->MHD_get_connection_info(idlest, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
            SHUT_RDWR);
        forget_client(http, idlest);
    }
    http->clients[http->client_count++] = connection;
}

static void note_connection(void *http, struct MHD_Connection *connection, void **state UNUSED,
                            enum MHD_ConnectionNotificationCode news)
{
    if (news == MHD_CONNECTION_NOTIFY_STARTED)
        note_active_client(http, connection);
    else
        forget_client(http, connection);
}

// `count` is NULL if it is unknown.
static void add_loss(Arena *arena, Text *out, Counter what, size_t index, const uint64_t *count)
{
    Text labels = {0};
    size_t line, column;
    span_position(what.span, &line, &column);
    prometheus_label(&labels, "kind", what.kind);
    prometheus_label(&labels, "subject", what.subject);
    prometheus_label(&labels, "place", arena_printf(arena, "%zu:%zu#%zu", line, column, index));
    text_printf(out, "sonde_losses_total{%s} %s\n", text_finish(&labels, arena),
                count ? arena_printf(arena, "%lu", *count) : "NaN");
}

static void add_losses(const Session *session, Arena *arena, Text *out)
{
    text_add(out, "# HELP sonde_losses_total Updates, lines and hits that sonde could not "
                  "record.\n# TYPE sonde_losses_total counter\n");
    size_t index = 0;
    EACH (each, session->runs) {
        const Run *run = *each;
        for (size_t i = 0; i < run->program->counters.count; i++)
            if (!same(run->program->counters.at[i].kind, "hits"))
                add_loss(arena, out, run->program->counters.at[i], index++,
                         &run->state->counters[i]);

        EACH (loaded, run->loaded) {
            Counter missed = {.kind = "missed",
                              .subject = loaded->sites.at[0]->probe,
                              .span = loaded->unit->span};
            if (loaded->link_count || loaded->runs)
                add_loss(arena, out, missed, index++,
                         misses_are_known(run, loaded) ? &loaded->misses : NULL);
        }
    }
}

static void describe_session(Session *session, Text *out)
{
    Renderer renderer = session->output.renderer;
    renderer.for_terminal = false;
    Arena *arena = arena_new();
    Table taken = {0};
    table_add(arena, &taken, "sonde_losses_total");
    EACH (store, session->maps) {
        MapView view = session_read_map(session, arena, *store);
        map_view_sort(arena, &view);
        prometheus_map(&renderer, arena, &view, &taken, out);
    }
    add_losses(session, arena, out);
    arena_free(arena);
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version UNUSED,
                              const char *upload UNUSED, size_t *upload_size UNUSED,
                              void **state UNUSED)
{
    Session *session = context;
    struct Metrics *http = session->metrics;
    note_active_client(http, connection);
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
    struct Metrics *http = arena_alloc(session->arena, sizeof *http);
    const char *names[] = {FUNCTIONS(LIBRARY_NAME) NULL};
    const char *problem = library_load("libmicrohttpd.so.12", names, http);
    if (problem)
        return diag_error(session->diagnostics, NOWHERE, "--metrics needs libmicrohttpd: %s",
                          problem);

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
        session, MHD_OPTION_SOCK_ADDR, found->ai_addr, MHD_OPTION_CONNECTION_LIMIT,
        MOST_CONNECTIONS, MHD_OPTION_NOTIFY_CONNECTION, note_connection, http,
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
