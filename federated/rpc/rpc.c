#include "federated/rpc/rpc.h"

#include "base/clock.h"
#include "base/net.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <grpc/support/log.h>
#include <pthread.h>
#include <stdlib.h>

static const char session_method[] = "/tutti.v1.Aggregator/Session";

enum { BATCH_BYTES = 512 * 1024, BATCH_PACKETS = 256, LAST_WORDS_MS = 300, STRAY_STAY_MS = 20000 };

typedef enum {
    STEP_ACCEPT,
    STEP_READ,
    STEP_WRITE,
    STEP_STATUS,
    STEP_OTHER,
    STEP_KINDS
} stream_step;

typedef struct {
    tutti_stream *stream;
    stream_step step;
} step_tag;

struct tutti_stream {
    tutti_rpc *rpc;
    void *owner;
    grpc_channel *channel; /* NULL on a server */
    grpc_call *call;
    step_tag tags[STEP_KINDS];
    int pending; /* batches under way */
    bool writing, read_ended, status_known, closed;
    grpc_byte_buffer *incoming, *outgoing;
    grpc_metadata_array initial_metadata, trailing_metadata;
    grpc_status_code code;
    grpc_slice details;
    int cancelled;
    gpr_timespec deadline;
};

struct tutti_rpc {
    grpc_completion_queue *queue;
    grpc_server *server;
    void *method;
    int streams;
    bool accepting, server_is_down;
    step_tag shutdown;
    tutti_rpc *next_set_aside;
    uint8_t *inbox; /* of TUTTI_MOST_MESSAGE_BYTES */
};

/* ---- gRPC's own log, which would report every port scan on standard error ---- */

static atomic_bool grpc_log_is_wanted;

static void divert_grpc_log(gpr_log_func_args *line)
{
    if (atomic_load(&grpc_log_is_wanted))
        tutti_log(TUTTI_SHOW_DEBUG, TUTTI_LOG_DEBUG, "gRPC: %s", line->message);
}

tutti_status tutti_rpc_open(tutti_verbosity verbosity, tutti_rpc **rpc)
{
    uint8_t *inbox = malloc(TUTTI_MOST_MESSAGE_BYTES);
    *rpc = inbox ? calloc(1, sizeof **rpc) : NULL;
    if (!*rpc) {
        free(inbox);
        return TUTTI_OUT_OF_MEMORY();
    }
    if (verbosity == TUTTI_SHOW_DEBUG)
        atomic_store(&grpc_log_is_wanted, true);
    if (!getenv("GRPC_VERBOSITY") && !getenv("GRPC_TRACE"))
        gpr_set_log_function(divert_grpc_log);
    grpc_init();
    (*rpc)->inbox = inbox;
    (*rpc)->queue = grpc_completion_queue_create_for_next(NULL);
    return TUTTI_OK;
}

/* ---- Streams ---- */

static tutti_stream *new_stream(tutti_rpc *rpc)
{
    tutti_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->rpc = rpc;
    for (stream_step step = 0; step < STEP_KINDS; step++)
        stream->tags[step] = (step_tag){stream, step};
    stream->details = grpc_empty_slice();
    rpc->streams++;
    return stream;
}

static void free_stream_if_done(tutti_stream *stream)
{
    if (!stream->closed || stream->pending > 0)
        return;
    grpc_metadata_array_destroy(&stream->initial_metadata);
    grpc_metadata_array_destroy(&stream->trailing_metadata);
    grpc_slice_unref(stream->details);
    if (stream->call)
        grpc_call_unref(stream->call);
    if (stream->channel)
        grpc_channel_destroy(stream->channel);
    stream->rpc->streams--;
    free(stream);
}

/* gRPC refuses a batch only if it is misused. The stream then ends, rather than hang. */
static void start_step(tutti_stream *stream, stream_step step, const grpc_op *ops, size_t count)
{
    if (grpc_call_start_batch(stream->call, ops, count, &stream->tags[step], NULL) == GRPC_CALL_OK)
        stream->pending++;
    else
        grpc_call_cancel(stream->call, NULL);
}

static void start_reading(tutti_stream *stream)
{
    start_step(stream, STEP_READ,
               &(grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&stream->incoming}}, 1);
}

void tutti_stream_set_owner(tutti_stream *stream, void *owner)
{
    stream->owner = owner;
}

bool tutti_stream_is_writing(const tutti_stream *stream)
{
    return stream->writing;
}

void tutti_stream_write(tutti_stream *stream, tutti_outbox *outbox)
{
    if (stream->writing || outbox->count == 0)
        return;
    grpc_slice slices[BATCH_PACKETS];
    size_t count = 0;
    for (size_t nbytes = 0; outbox->count > 0 && count < BATCH_PACKETS && nbytes < BATCH_BYTES;
         count++) {
        tutti_packet *packet = tutti_outbox_take(outbox);
        slices[count] = grpc_slice_new_with_user_data(packet->bytes, packet->nbytes,
                                                      tutti_packet_release, packet);
        nbytes += packet->nbytes;
    }
    stream->outgoing = grpc_raw_byte_buffer_create(slices, count);
    while (count > 0)
        grpc_slice_unref(slices[--count]);
    stream->writing = true;
    start_step(stream, STEP_WRITE,
               &(grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {stream->outgoing}}, 1);
}

void tutti_stream_nudge(tutti_stream *stream)
{
    start_step(stream, STEP_OTHER, NULL, 0);
}

void tutti_stream_close(tutti_stream *stream)
{
    if (stream->channel || stream->writing)
        grpc_call_cancel(stream->call, NULL);
    else
        start_step(stream, STEP_OTHER, &(grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER}, 1);
    stream->closed = true;
    free_stream_if_done(stream);
}

void tutti_stream_describe_peer(const tutti_stream *stream, tutti_claim *claim)
{
    /* gRPC writes "ipv4:10.0.0.1:5" or "ipv6:%5B::1%5D:5". */
    char *peer = grpc_call_get_peer(stream->call);
    const char *host = strchr(peer, ':') ? strchr(peer, ':') + 1 : peer;
    host += !strncmp(host, "%5B", 3) ? 3 : 0;
    const char *end = strstr(host, "%5D") ? strstr(host, "%5D") : strrchr(host, ':');
    tutti_copy_line(claim->origin,
                    tutti_min_size(sizeof claim->origin, end ? (size_t)(end - host) + 1 : SIZE_MAX),
                    host);
    gpr_free(peer);

    grpc_auth_context *context = grpc_call_auth_context(stream->call);
    grpc_auth_property_iterator names =
        grpc_auth_context_find_properties_by_name(context, GRPC_X509_CN_PROPERTY_NAME);
    const grpc_auth_property *name = grpc_auth_property_iterator_next(&names);
    *claim->name = '\0';
    if (name && name->value_length < sizeof claim->name &&
        strlen(name->value) == name->value_length)
        memcpy(claim->name, name->value, name->value_length + 1);
    grpc_auth_context_release(context);
}

/* ---- Dialling and listening ---- */

static grpc_arg number_setting(const char *key, int value)
{
    return (grpc_arg){GRPC_ARG_INTEGER, (char *)key, {.integer = value}};
}

tutti_status tutti_rpc_dial(tutti_rpc *rpc, const tutti_endpoint *at, const char *server_name,
                            const tutti_identity *identity, tutti_stream **stream)
{
    tutti_stream *made = *stream = new_stream(rpc);
    if (!made)
        return TUTTI_OUT_OF_MEMORY();
    grpc_arg settings[] = {
        number_setting(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, TUTTI_MOST_MESSAGE_BYTES),
        number_setting(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        number_setting(GRPC_ARG_ENABLE_RETRIES, 0),
        number_setting(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        number_setting(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        {GRPC_ARG_STRING,
         (char *)GRPC_SSL_TARGET_NAME_OVERRIDE_ARG,
         {.string = (char *)server_name}}};
    grpc_channel_credentials *credentials =
        identity ? grpc_ssl_credentials_create(
                       identity->ca, &(grpc_ssl_pem_key_cert_pair){identity->key, identity->cert},
                       NULL, NULL)
                 : grpc_insecure_credentials_create();
    made->channel = grpc_channel_create(
        tutti_make_phrase("dns:///%s", tutti_describe_endpoint(at->host, at->port).text).text,
        credentials,
        &(grpc_channel_args){TUTTI_COUNT_OF(settings) - (identity && server_name ? 0 : 1),
                             settings});
    grpc_channel_credentials_release(credentials);
    made->call = grpc_channel_create_call(made->channel, NULL, GRPC_PROPAGATE_DEFAULTS, rpc->queue,
                                          grpc_slice_from_static_string(session_method), NULL,
                                          gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    const grpc_op greetings[] = {{.op = GRPC_OP_SEND_INITIAL_METADATA},
                                 {.op = GRPC_OP_RECV_INITIAL_METADATA,
                                  .data.recv_initial_metadata = {&made->initial_metadata}}};
    start_step(made, STEP_OTHER, greetings, TUTTI_COUNT_OF(greetings));
    start_step(made, STEP_STATUS,
               &(grpc_op){.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                          .data.recv_status_on_client = {&made->trailing_metadata, &made->code,
                                                         &made->details, NULL}},
               1);
    start_reading(made);
    return TUTTI_OK;
}

/* If memory is short, the next event tries again. */
static void keep_accepting(tutti_rpc *rpc)
{
    tutti_stream *stream = rpc->method && !rpc->accepting ? new_stream(rpc) : NULL;
    if (!stream)
        return;
    rpc->accepting =
        grpc_server_request_registered_call(
            rpc->server, rpc->method, &stream->call, &stream->deadline, &stream->initial_metadata,
            NULL, rpc->queue, rpc->queue, &stream->tags[STEP_ACCEPT]) == GRPC_CALL_OK;
    stream->pending = rpc->accepting;
    stream->closed = !rpc->accepting;
    free_stream_if_done(stream);
}

tutti_status tutti_rpc_listen(tutti_rpc *rpc, tutti_endpoint *at, const tutti_identity *identity)
{
    /* gRPC does not say why it cannot listen. */
    int fd;
    int port;
    TUTTI_TRY(tutti_listen(at->host, at->port, at->port, &fd, &port));
    tutti_hang_up(&fd);

    grpc_arg settings[] = {
        number_setting(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, TUTTI_MOST_MESSAGE_BYTES),
        number_setting(GRPC_ARG_ALLOW_REUSEPORT, 0),
        number_setting(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, STRAY_STAY_MS),
        number_setting(GRPC_ARG_MAX_CONNECTION_IDLE_MS, STRAY_STAY_MS),
        /* A compressed message could swell past the limit on its size. */
        number_setting(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET,
                       1 << GRPC_COMPRESS_NONE)};
    rpc->server =
        grpc_server_create(&(grpc_channel_args){TUTTI_COUNT_OF(settings), settings}, NULL);
    grpc_server_register_completion_queue(rpc->server, rpc->queue, NULL);
    void *method =
        grpc_server_register_method(rpc->server, session_method, NULL, GRPC_SRM_PAYLOAD_NONE, 0);
    grpc_server_credentials *credentials =
        identity ? grpc_ssl_server_credentials_create_ex(
                       identity->ca, &(grpc_ssl_pem_key_cert_pair){identity->key, identity->cert},
                       1, GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, NULL)
                 : grpc_insecure_server_credentials_create();
    const tutti_phrase address = tutti_describe_endpoint(*at->host ? at->host : "::", at->port);
    at->port = grpc_server_add_http2_port(rpc->server, address.text, credentials);
    grpc_server_credentials_release(credentials);
    if (at->port == 0)
        return TUTTI_FAIL(TUTTI_ERR_NETWORK, "gRPC cannot listen on %s; log=debug shows why",
                          address.text);
    grpc_server_start(rpc->server);
    rpc->method = method;
    keep_accepting(rpc);
    return TUTTI_OK;
}

/* ---- Events ---- */

tutti_completion tutti_rpc_wait(tutti_rpc *rpc, int wait_ms)
{
    const gpr_timespec deadline =
        gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(wait_ms, GPR_TIMESPAN));
    const grpc_event event = grpc_completion_queue_next(rpc->queue, deadline, NULL);
    return (tutti_completion){event.type == GRPC_OP_COMPLETE ? event.tag : NULL, event.success};
}

static bool flatten_message(tutti_rpc *rpc, grpc_byte_buffer *buffer, tutti_span *message)
{
    grpc_byte_buffer_reader reader;
    if (grpc_byte_buffer_length(buffer) > TUTTI_MOST_MESSAGE_BYTES ||
        !grpc_byte_buffer_reader_init(&reader, buffer))
        return false;
    *message = (tutti_span){rpc->inbox, 0};
    for (grpc_slice *slice; grpc_byte_buffer_reader_peek(&reader, &slice);
         message->nbytes += GRPC_SLICE_LENGTH(*slice))
        memcpy(rpc->inbox + message->nbytes, GRPC_SLICE_START_PTR(*slice),
               GRPC_SLICE_LENGTH(*slice));
    grpc_byte_buffer_reader_destroy(&reader);
    return true;
}

/* A client learns why its stream ended from the status, which may come before the last message. */
static tutti_event_kind describe_end(const tutti_stream *stream, tutti_event *event)
{
    if (!stream->read_ended || (stream->channel && !stream->status_known))
        return TUTTI_EVENT_NONE;
    const size_t length = GRPC_SLICE_LENGTH(stream->details);
    event->unimplemented = stream->code == GRPC_STATUS_UNIMPLEMENTED;
    event->how = length == 0
                     ? tutti_make_phrase("connection closed")
                     : tutti_make_phrase("%.*s", (int)length,
                                         (const char *)GRPC_SLICE_START_PTR(stream->details));
    return TUTTI_EVENT_ENDED;
}

static tutti_event_kind finish_read(tutti_stream *stream, tutti_event *event)
{
    stream->read_ended = !stream->incoming || stream->closed ||
                         !flatten_message(stream->rpc, stream->incoming, &event->message);
    if (stream->incoming && stream->read_ended && !stream->closed)
        grpc_call_cancel(stream->call, NULL);
    grpc_byte_buffer_destroy(stream->incoming);
    stream->incoming = NULL;
    if (stream->read_ended)
        return describe_end(stream, event);
    start_reading(stream);
    return TUTTI_EVENT_MESSAGE;
}

static tutti_event_kind finish_accept(tutti_stream *stream, bool succeeded)
{
    stream->rpc->accepting = false;
    stream->closed = !succeeded;
    if (succeeded) {
        start_step(stream, STEP_OTHER, &(grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA}, 1);
        start_step(stream, STEP_OTHER,
                   &(grpc_op){.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                              .data.recv_close_on_server = {&stream->cancelled}},
                   1);
        start_reading(stream);
    }
    return TUTTI_EVENT_OPENED;
}

static tutti_event_kind finish_step(const step_tag *tag, bool succeeded, tutti_event *event)
{
    tutti_stream *stream = tag->stream;
    stream->pending--;
    switch (tag->step) {
    case STEP_ACCEPT:
        return finish_accept(stream, succeeded);
    case STEP_READ:
        return finish_read(stream, event);
    case STEP_WRITE:
        grpc_byte_buffer_destroy(stream->outgoing);
        stream->writing = !succeeded; /* after a failure the read ends too, and reports it */
        return succeeded ? TUTTI_EVENT_WRITTEN : TUTTI_EVENT_NONE;
    case STEP_STATUS:
        stream->status_known = true;
        return describe_end(stream, event);
    default:
        return TUTTI_EVENT_NONE;
    }
}

void tutti_rpc_interpret(tutti_rpc *rpc, tutti_completion completion, tutti_event *event)
{
    const step_tag *tag = completion.operation;
    event->kind = TUTTI_EVENT_NONE;
    if (tag == &rpc->shutdown) {
        rpc->server_is_down = true;
    } else if (tag) {
        const tutti_event_kind kind = finish_step(tag, completion.succeeded, event);
        event->kind = tag->stream->closed ? TUTTI_EVENT_NONE : kind;
        event->stream = tag->stream;
        event->owner = tag->stream->owner;
        free_stream_if_done(tag->stream);
    }
    keep_accepting(rpc);
}

/* ---- Closing ----
 *
 * gRPC neither ends a write to a peer that has stopped reading, nor lets us at the socket. So what
 * does not wind down in time is set aside, and freed by a later close once TCP has given up. */

static pthread_mutex_t set_aside_lock = PTHREAD_MUTEX_INITIALIZER;
static tutti_rpc *set_aside;

static bool wind_down(tutti_rpc *rpc, int patience_ms)
{
    const int64_t deadline_ms = tutti_now_ms() + patience_ms;
    while (rpc->streams > 0 || (rpc->server && !rpc->server_is_down)) {
        tutti_event event;
        const tutti_completion completion =
            tutti_rpc_wait(rpc, patience_ms > 0 ? TUTTI_TICK_MS : 0);
        if (!completion.operation && tutti_now_ms() >= deadline_ms)
            return false;
        tutti_rpc_interpret(rpc, completion, &event);
        if (event.kind == TUTTI_EVENT_OPENED)
            tutti_stream_close(event.stream);
    }
    return true;
}

static void free_or_set_aside(tutti_rpc *rpc, int patience_ms)
{
    if (!wind_down(rpc, patience_ms)) {
        pthread_mutex_lock(&set_aside_lock);
        rpc->next_set_aside = set_aside;
        set_aside = rpc;
        pthread_mutex_unlock(&set_aside_lock);
        return;
    }
    if (rpc->server)
        grpc_server_destroy(rpc->server);
    grpc_completion_queue_shutdown(rpc->queue);
    while (grpc_completion_queue_next(rpc->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL).type !=
           GRPC_QUEUE_SHUTDOWN)
        ;
    grpc_completion_queue_destroy(rpc->queue);
    grpc_shutdown_blocking();
    free(rpc->inbox);
    free(rpc);
}

void tutti_rpc_close(tutti_rpc *rpc)
{
    if (!rpc)
        return;
    pthread_mutex_lock(&set_aside_lock);
    tutti_rpc *earlier = set_aside;
    set_aside = NULL;
    pthread_mutex_unlock(&set_aside_lock);
    for (tutti_rpc *next; earlier; earlier = next) {
        next = earlier->next_set_aside;
        free_or_set_aside(earlier, 0);
    }

    rpc->method = NULL;
    if (rpc->server) {
        grpc_server_shutdown_and_notify(rpc->server, rpc->queue, &rpc->shutdown);
        if (!wind_down(rpc, LAST_WORDS_MS))
            grpc_server_cancel_all_calls(rpc->server);
    }
    free_or_set_aside(rpc, LAST_WORDS_MS);
}
