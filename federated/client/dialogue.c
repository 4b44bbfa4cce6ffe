#include "federated/client/party.h"

#include "reduce/reduce.h"

#include <stdlib.h>

void tutti_party_say_hello(tutti_party *party)
{
    const tutti_config *config = &party->session->config;
    Tutti__V1__Hello hello = TUTTI__V1__HELLO__INIT;
    hello.oldest_version = TUTTI_OLDEST_PROTOCOL;
    hello.newest_version = TUTTI_NEWEST_PROTOCOL;
    hello.job = tutti_text_to_wire(config->text[TUTTI_KEY_JOB]);
    hello.rank_plus_one = (uint32_t)(tutti_config_int(config, TUTTI_KEY_RANK, TUTTI_NO_RANK) + 1);
    hello.world_size = (uint32_t)tutti_config_int(config, TUTTI_KEY_WORLD_SIZE, 0);
    hello.parties = config->text[TUTTI_KEY_PARTIES];
    hello.peer_timeout_ms = (uint64_t)config->number[TUTTI_KEY_PEER_TIMEOUT];
    hello.window_bytes = (uint64_t)config->number[TUTTI_KEY_WINDOW];
    tutti_post_note(&party->outbox, TUTTI_PARTY_NOTE(HELLO, hello, &hello));
}

void tutti_party_send_report(void *party, const tutti_report *report)
{
    Tutti__V1__Record last = tutti_record_to_wire(&report->last);
    Tutti__V1__Report note = TUTTI__V1__REPORT__INIT;
    note.last = &last;
    note.finished = report->finished;
    tutti_post_note(&((tutti_party *)party)->outbox, TUTTI_PARTY_NOTE(REPORT, report, &note));
}

void tutti_party_send_remark(void *party, const tutti_remark *remark)
{
    Tutti__V1__Remark note = TUTTI__V1__REMARK__INIT;
    note.topic = (Tutti__V1__Remark__Topic)remark->kind;
    note.status = remark->status;
    note.waited_ms = (uint64_t)remark->waited_ms;
    note.text = tutti_text_to_wire(remark->text);
    tutti_post_note(&((tutti_party *)party)->outbox, TUTTI_PARTY_NOTE(REMARK, remark, &note));
}

static tutti_status take_welcome(tutti_party *party, const Tutti__V1__Welcome *welcome)
{
    if (welcome->version < TUTTI_OLDEST_PROTOCOL || welcome->version > TUTTI_NEWEST_PROTOCOL)
        return TUTTI_FAIL(TUTTI_ERR_UNSUPPORTED,
                          "the aggregator chose version %u of the federated protocol, and this "
                          "party speaks %d to %d",
                          welcome->version, TUTTI_OLDEST_PROTOCOL, TUTTI_NEWEST_PROTOCOL);
    tutti_watch_accept_terms(&party->watch, tutti_duration_from_wire(welcome->peer_timeout_ms),
                             tutti_duration_from_wire(welcome->timeout_ms));
    return TUTTI_OK;
}

/* A party that lists its partners sends its data to no others, whatever the aggregator admits. */
static tutti_status check_job_against_config(const tutti_config *config,
                                             const Tutti__V1__Start *start)
{
    const char *parties = config->text[TUTTI_KEY_PARTIES];
    const int size = (int)start->n_names;
    if (size != tutti_config_int(config, TUTTI_KEY_WORLD_SIZE,
                                 tutti_config_int(config, TUTTI_KEY_PARTIES, size)) ||
        (int)start->rank != tutti_config_int(config, TUTTI_KEY_RANK, (int)start->rank))
        return TUTTI_FAIL(TUTTI_ERR_MISMATCH,
                          "the aggregator made this party rank %u of %d, against its config",
                          start->rank, size);
    for (int rank = 0; parties && rank < size; rank++)
        if (tutti_names_find(parties, start->names[rank]) != rank)
            return TUTTI_FAIL(TUTTI_ERR_AUTH,
                              "rank %d is '%.255s', against this party's parties=%.500s", rank,
                              start->names[rank], parties);
    return TUTTI_OK;
}

static tutti_status take_start(tutti_party *party, Tutti__V1__Start *start)
{
    const tutti_config *config = &party->session->config;
    if (party->names || !party->watch.admitted || start->n_names > TUTTI_MOST_PARTIES ||
        start->rank >= start->n_names || start->chunk_bytes == 0 ||
        start->chunk_bytes % TUTTI_WIDEST_ELEMENT != 0 ||
        start->chunk_bytes > TUTTI_LARGEST_CHUNK_BYTES ||
        start->window_bytes < 2 * (uint64_t)start->chunk_bytes ||
        start->window_bytes > (uint64_t)config->number[TUTTI_KEY_WINDOW])
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it started the job on impossible terms");
    TUTTI_TRY(check_job_against_config(config, start));
    const size_t size = start->n_names;
    party->received = calloc(size, sizeof *party->received);
    party->counts = calloc(2 * size, sizeof *party->counts);
    party->names = calloc(size + 1, sizeof(char *));
    if (!party->received || !party->counts || !party->names)
        return TUTTI_OUT_OF_MEMORY();
    for (size_t rank = 0; rank < size; rank++)
        if (!(party->names[rank] = strndup(start->names[rank], TUTTI_NAME_BYTES - 1)))
            return TUTTI_OUT_OF_MEMORY();
    party->chunk_bytes = start->chunk_bytes;
    party->window_bytes = start->window_bytes;
    tutti_watch_accept_terms(&party->watch, tutti_duration_from_wire(start->peer_timeout_ms), 0);
    tutti_watch_begin_job(&party->watch, (int)start->rank, (int)size);
    return TUTTI_OK;
}

static void take_verdict(tutti_party *party, const Tutti__V1__Verdict *verdict)
{
    char text[TUTTI_MESSAGE_BYTES];
    tutti_cause cause = {
        verdict->status == TUTTI_OK ? TUTTI_OK : tutti_status_from_peer(verdict->status),
        verdict->culprit_plus_one <= TUTTI_MOST_PARTIES ? (int)verdict->culprit_plus_one - 1
                                                        : TUTTI_NO_RANK,
        ""};
    tutti_text_from_wire(verdict->text, text, sizeof text);
    tutti_copy_line(cause.text, sizeof cause.text, text);
    tutti_watch_take_verdict(&party->watch, &cause);
}

static tutti_status take_aggregator_note(tutti_party *party, const tutti_aggregator_note *note)
{
    char text[TUTTI_MESSAGE_BYTES];
    switch (note->body_case) {
    case TUTTI__V1__AGGREGATOR_NOTE__BODY_WELCOME:
        return take_welcome(party, note->welcome);
    case TUTTI__V1__AGGREGATOR_NOTE__BODY_START:
        return take_start(party, note->start);
    case TUTTI__V1__AGGREGATOR_NOTE__BODY_CHUNK:
        return tutti_party_take_chunk(party, note->chunk);
    case TUTTI__V1__AGGREGATOR_NOTE__BODY_PULSE:
        if (note->pulse->wants_report)
            tutti_watch_report_now(&party->watch);
        break;
    case TUTTI__V1__AGGREGATOR_NOTE__BODY_NOTICE:
        tutti_text_from_wire(note->notice, text, sizeof text);
        tutti_log(party->session->verbosity, TUTTI_LOG_WARN, "%s", text);
        break;
    case TUTTI__V1__AGGREGATOR_NOTE__BODY_AGREED:
        tutti_party_take_agreement(party, note->agreed);
        break;
    case TUTTI__V1__AGGREGATOR_NOTE__BODY_CREDIT:
        tutti_party_take_credit(party, note->credit);
        break;
    case TUTTI__V1__AGGREGATOR_NOTE__BODY_VERDICT:
        tutti_party_fill_outbox(party); /* a call whose last data came just before still succeeds */
        take_verdict(party, note->verdict);
        break;
    default:
        break;
    }
    return TUTTI_OK;
}

void tutti_party_take_message(tutti_party *party, tutti_span message)
{
    if (party->watch.admitted)
        tutti_watch_hear(&party->watch);
    while (message.nbytes > 0 && !tutti_watch_is_over(&party->watch)) {
        ProtobufCMessage *note;
        tutti_status status =
            tutti_next_note(&message, &tutti__v1__aggregator_note__descriptor, &note);
        if (status == TUTTI_OK)
            status = take_aggregator_note(party, (const tutti_aggregator_note *)note);
        tutti_free_note(note);
        if (status == TUTTI_ERR_PEER)
            tutti_watch_lose_server(&party->watch, tutti_last_error());
        else if (status != TUTTI_OK)
            tutti_watch_fault(&party->watch, status);
    }
}
