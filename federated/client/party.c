/* A party's service thread: it reaches the aggregator, and then drives the one stream. */
#include "federated/client/party.h"

#include "federated/client/probe.h"
#include "federated/federated.h"

#include <stdlib.h>

enum {
    LEAST_ATTEMPT_MS = 1000,
    PROBE_MS = 3000,
    FIRST_RETRY_MS = 20,
    LONGEST_RETRY_MS = 1000,
    PARTING_MS = 200
};

static tutti_status create_party(tutti_session *session, void **state)
{
    tutti_party *party = *state = calloc(1, sizeof *party);
    if (!party)
        return TUTTI_OUT_OF_MEMORY();
    pthread_mutex_init(&party->lock, NULL);
    party->session = session;
    party->watch =
        (tutti_watch){.session = session,
                      .context = party,
                      .send_report = tutti_party_send_report,
                      .send_remark = tutti_party_send_remark,
                      .server = tutti_make_phrase("the aggregator at %s",
                                                  session->config.text[TUTTI_KEY_ADDRESS]),
                      .server_rank = TUTTI_NO_RANK};
    if (session->config.number[TUTTI_KEY_INSECURE])
        return TUTTI_OK;
    return tutti_identity_load(&session->config, TUTTI_ROLE_PARTY, &party->identity);
}

static const tutti_identity *identity_in_use(const tutti_party *party)
{
    return party->identity.context ? &party->identity : NULL;
}

/* The service thread holds the lock at all times but in here. */
static void await_party_event(tutti_party *party, tutti_event *event)
{
    tutti_party_pump(party);
    pthread_mutex_unlock(&party->lock);
    const tutti_completion completion = tutti_rpc_wait(party->rpc, TUTTI_TICK_MS);
    pthread_mutex_lock(&party->lock);
    tutti_rpc_interpret(party->rpc, completion, event);
}

/* An attempt gets a moment past connect_timeout, so that the message can say why it fails. */
static bool keep_session_going(tutti_party *party, int64_t dialled_ms)
{
    if (party->outbox.starved) {
        tutti_outbox_clear(&party->outbox);
        party->flight.call = NULL;
        tutti_watch_fault(&party->watch, TUTTI_OUT_OF_MEMORY());
    }
    if (party->watch.admitted)
        return tutti_watch_tick(&party->watch);
    return tutti_now_ms() - dialled_ms < LEAST_ATTEMPT_MS
               ? !tutti_session_is_cancelled(party->session)
               : tutti_watch_keep_trying(&party->watch, "it does not answer");
}

/* Returns with the event that ended the stream, or with another once the session is over. */
static void drive_stream(tutti_party *party, tutti_event *event)
{
    const int64_t dialled_ms = tutti_now_ms();
    tutti_party_say_hello(party);
    do {
        await_party_event(party, event);
        if (event->kind == TUTTI_EVENT_MESSAGE)
            tutti_party_take_message(party, event->message);
        else if (event->kind == TUTTI_EVENT_ENDED && party->watch.admitted)
            tutti_watch_lose_server(&party->watch, event->how.text);
    } while (event->kind != TUTTI_EVENT_ENDED && keep_session_going(party, dialled_ms));

    /* A fault of our own is worth a moment to report. The aggregator then ends the stream. */
    const int64_t deadline_ms = tutti_now_ms() + PARTING_MS;
    party->flight.call = NULL;
    while (party->watch.fault_sent && event->kind != TUTTI_EVENT_ENDED &&
           tutti_now_ms() < deadline_ms)
        await_party_event(party, event);
    tutti_stream_close(party->stream);
    party->stream = NULL;
    tutti_outbox_clear(&party->outbox);
}

/* A server that dies during the probe looks like one that refuses us, so it takes two to agree. */
static tutti_status explain_failed_attempt(tutti_party *party, const tutti_event *end)
{
    const tutti_config *config = &party->session->config;
    if (end->unimplemented)
        return TUTTI_FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "the gRPC server at %s does not speak tutti's federated protocol, version %d",
            config->text[TUTTI_KEY_ADDRESS], TUTTI_NEWEST_PROTOCOL);
    const tutti_patience patience = {tutti_watch_attempt_deadline(&party->watch, PROBE_MS),
                                     tutti_session_is_cancelled, party->session};
    tutti_status status = tutti_probe_aggregator(config, identity_in_use(party), &patience);
    if (status == TUTTI_ERR_AUTH)
        status = tutti_probe_aggregator(config, identity_in_use(party), &patience);
    TUTTI_TRY(status);
    return TUTTI_FAIL(TUTTI_ERR_NETWORK, "%s", end->how.text);
}

static tutti_status attend_aggregator(tutti_party *party)
{
    tutti_session *session = party->session;
    tutti_endpoint at;
    tutti_parse_endpoint(session->config.text[TUTTI_KEY_ADDRESS], &at);
    TUTTI_TRY(tutti_rpc_open(session->verbosity, &party->rpc));
    for (int pause_ms = FIRST_RETRY_MS;;
         pause_ms += pause_ms < LONGEST_RETRY_MS ? pause_ms / 4 : 0) {
        tutti_event end;
        TUTTI_TRY(tutti_rpc_dial(party->rpc, &at, session->config.text[TUTTI_KEY_SERVER_NAME],
                                 identity_in_use(party), &party->stream));
        drive_stream(party, &end);
        if (party->watch.admitted || tutti_session_is_cancelled(session))
            return TUTTI_OK;
        const tutti_status status = explain_failed_attempt(party, &end);
        if (status != TUTTI_ERR_NETWORK)
            return status;
        if (!tutti_watch_keep_trying(&party->watch,
                                     tutti_make_phrase("%s", tutti_last_error()).text))
            return TUTTI_OK;
        poll(&(struct pollfd){.fd = session->service_bell, .events = POLLIN}, 1, pause_ms);
    }
}

static void serve_party(void *state)
{
    tutti_party *party = state;
    tutti_watch_start(&party->watch);
    pthread_mutex_lock(&party->lock);
    const tutti_status status = attend_aggregator(party);
    if (status != TUTTI_OK)
        tutti_watch_fault(&party->watch, status);
    pthread_mutex_unlock(&party->lock);
    tutti_rpc_close(party->rpc);
}

static void nudge_party(void *state)
{
    tutti_party *party = state;
    sigset_t before;
    tutti_block_signals(&before);
    pthread_mutex_lock(&party->lock);
    if (party->stream)
        tutti_stream_nudge(party->stream);
    pthread_mutex_unlock(&party->lock);
    tutti_restore_signals(&before);
}

static const char *name_party_of_rank(const void *state, int rank)
{
    return ((const tutti_party *)state)->names[rank];
}

static void destroy_party(void *state)
{
    tutti_party *party = state;
    for (char **name = party->names; name && *name; name++)
        free(*name);
    free(party->names);
    free(party->received);
    free(party->counts);
    tutti_outbox_clear(&party->outbox);
    tutti_identity_free(&party->identity);
    pthread_mutex_destroy(&party->lock);
    free(party);
}

const tutti_backend tutti_party_backend = {.create = create_party,
                                           .serve = serve_party,
                                           .run = tutti_party_run,
                                           .nudge = nudge_party,
                                           .rank_name = name_party_of_rank,
                                           .destroy = destroy_party};
