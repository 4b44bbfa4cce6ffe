#include "federated/server/exchange.h"

#include <stdlib.h>

enum {
    HELLO_WAIT_MS = 10000,
    VERDICT_WAIT_MS = 5000,
    MOST_UNREAD_NOTES = 1 << 16 /* bounds what a party that never reads can make us hold */
};

void tutti_delegate_share(tutti_delegate *delegate, tutti_packet *packet)
{
    tutti_outbox_add(&delegate->outbox, packet);
    if (delegate->has_mail)
        return;
    delegate->has_mail = true;
    delegate->next_with_mail = delegate->forum->with_mail;
    delegate->forum->with_mail = delegate;
}

void tutti_delegate_post(tutti_delegate *delegate, const ProtobufCMessage *note)
{
    tutti_packet *packet = tutti_pack_note(note);
    tutti_delegate_share(delegate, packet);
    tutti_packet_release(packet);
}

tutti_delegate *tutti_forum_next_with_mail(tutti_forum *forum)
{
    tutti_delegate *delegate = forum->with_mail;
    if (delegate) {
        forum->with_mail = delegate->next_with_mail;
        delegate->has_mail = false;
    }
    return delegate;
}

/* ---- What the registry asks for ---- */

static void welcome_delegate(tutti_member *member, int64_t peer_timeout_ms)
{
    tutti_delegate *delegate = (tutti_delegate *)member;
    Tutti__V1__Welcome welcome = TUTTI__V1__WELCOME__INIT;
    welcome.version = delegate->version;
    welcome.peer_timeout_ms = (uint64_t)peer_timeout_ms;
    welcome.timeout_ms = (uint64_t)delegate->forum->registry.limits.timeout_ms;
    tutti_delegate_post(delegate, TUTTI_AGGREGATOR_NOTE(WELCOME, welcome, &welcome));
}

static tutti_status start_federated_job(void *context, tutti_job *job)
{
    (void)context;
    TUTTI_TRY(tutti_exchange_open(job));
    char *names[TUTTI_MOST_PARTIES];
    for (int rank = 0; rank < job->size; rank++)
        names[rank] = job->members[rank]->claim.name;
    Tutti__V1__Start start = TUTTI__V1__START__INIT;
    start.n_names = (size_t)job->size;
    start.names = names;
    start.peer_timeout_ms = (uint64_t)job->peer_timeout_ms;
    start.chunk_bytes = (uint32_t)((const tutti_exchange *)job->state)->chunk_bytes;
    for (int rank = 0; rank < job->size; rank++) {
        start.rank = (uint32_t)rank;
        start.window_bytes = tutti_delegate_at(job, rank)->window_bytes;
        tutti_delegate_post(tutti_delegate_at(job, rank),
                            TUTTI_AGGREGATOR_NOTE(START, start, &start));
    }
    return TUTTI_OK;
}

static void send_pulse(tutti_member *member, bool wants_report)
{
    Tutti__V1__Pulse pulse = TUTTI__V1__PULSE__INIT;
    pulse.wants_report = wants_report;
    tutti_delegate_post((tutti_delegate *)member, TUTTI_AGGREGATOR_NOTE(PULSE, pulse, &pulse));
}

static void ping_delegate(tutti_member *member)
{
    send_pulse(member, true);
}

static void notify_delegate(tutti_member *member, const char *text)
{
    tutti_delegate_post((tutti_delegate *)member,
                        TUTTI_AGGREGATOR_NOTE(NOTICE, notice, tutti_text_to_wire(text)));
}

static void dismiss_delegate(tutti_member *member, const tutti_cause *cause)
{
    tutti_delegate *delegate = (tutti_delegate *)member;
    Tutti__V1__Verdict verdict = TUTTI__V1__VERDICT__INIT;
    verdict.status = cause->status;
    verdict.culprit_plus_one = (uint32_t)(cause->culprit + 1);
    verdict.text = tutti_text_to_wire(cause->text);
    /* The verdict does not queue behind much data that is now of no use. */
    if (delegate->outbox.starved || delegate->outbox.nbytes > TUTTI_LARGEST_CHUNK_BYTES)
        tutti_outbox_clear(&delegate->outbox);
    tutti_delegate_post(delegate, TUTTI_AGGREGATOR_NOTE(VERDICT, verdict, &verdict));
    delegate->dismissed = true;
    delegate->since_ms = delegate->forum->registry.clock.now_ms;
}

static void release_federated_job(void *context, tutti_job *job)
{
    (void)context;
    tutti_exchange_close(job);
}

static const tutti_host aggregator_host = {.name = "aggregator",
                                           .admit = welcome_delegate,
                                           .start = start_federated_job,
                                           .ping = ping_delegate,
                                           .notify = notify_delegate,
                                           .dismiss = dismiss_delegate,
                                           .release = release_federated_job};

void tutti_forum_open(tutti_forum *forum, const tutti_config *config, tutti_outcomes *outcomes)
{
    tutti_registry_open(&forum->registry, &aggregator_host, forum, config, outcomes);
    forum->parties = config->text[TUTTI_KEY_PARTIES];
    forum->insecure = config->number[TUTTI_KEY_INSECURE];
    forum->registry.world_size =
        forum->parties ? 0 : tutti_config_int(config, TUTTI_KEY_WORLD_SIZE, 0);
}

/* ---- What parties say ---- */

static void take_hello(tutti_delegate *delegate, const Tutti__V1__Hello *hello)
{
    tutti_registry *registry = &delegate->forum->registry;
    const tutti_status status = tutti_admit_delegate(delegate, hello);
    delegate->said_hello = true;
    if (status == TUTTI_OK) {
        tutti_registry_join(registry, &delegate->member);
    } else {
        const tutti_cause refusal =
            tutti_make_cause(status, TUTTI_NO_RANK, "%s", tutti_last_error());
        tutti_registry_refuse(registry, &delegate->member, &refusal);
    }
}

static void end_job_unless_it_can_agree(tutti_delegate *delegate)
{
    tutti_cause cause;
    tutti_job *job = delegate->member.job;
    if (!tutti_seek_agreement(job, &cause))
        tutti_registry_end_job(&delegate->forum->registry, job, &cause);
}

static tutti_status take_party_report(tutti_delegate *delegate, const Tutti__V1__Report *note)
{
    tutti_report report = {.finished = note->finished};
    if (!tutti_record_from_wire(note->last, &report.last))
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it sent a malformed report");
    send_pulse(&delegate->member, false);
    if (!delegate->member.job->running)
        return TUTTI_OK;
    TUTTI_TRY(tutti_note_position(delegate, &report));
    end_job_unless_it_can_agree(delegate);
    if (delegate->member.job)
        tutti_registry_take_report(&delegate->forum->registry, &delegate->member, &report);
    return TUTTI_OK;
}

static void take_party_remark(tutti_delegate *delegate, const Tutti__V1__Remark *note)
{
    tutti_remark remark = {.kind = (tutti_remark_kind)note->topic,
                           .status = tutti_status_from_peer(note->status),
                           .waited_ms = tutti_duration_from_wire(note->waited_ms)};
    tutti_text_from_wire(note->text, remark.text, sizeof remark.text);
    if (note->topic >= TUTTI__V1__REMARK__TOPIC__PRINT &&
        note->topic <= TUTTI__V1__REMARK__TOPIC__FAULT)
        tutti_registry_take_remark(&delegate->forum->registry, &delegate->member, &remark);
}

static tutti_status take_party_note(tutti_delegate *delegate, tutti_party_note *note)
{
    const tutti_job *job = delegate->member.job;
    const bool is_hello = note->body_case == TUTTI__V1__PARTY_NOTE__BODY_HELLO;
    const bool is_data = note->body_case == TUTTI__V1__PARTY_NOTE__BODY_CALL ||
                         note->body_case == TUTTI__V1__PARTY_NOTE__BODY_CHUNK;
    if (is_hello == delegate->said_hello || (is_data && !(job && job->running)))
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it sent a message out of turn");
    if (is_hello)
        take_hello(delegate, note->hello);
    if (!job)
        return TUTTI_OK;
    tutti_registry_hear(&delegate->forum->registry, &delegate->member);
    switch (note->body_case) {
    case TUTTI__V1__PARTY_NOTE__BODY_CHUNK:
        return tutti_exchange_take_chunk(delegate, note->chunk);
    case TUTTI__V1__PARTY_NOTE__BODY_REPORT:
        return take_party_report(delegate, note->report);
    case TUTTI__V1__PARTY_NOTE__BODY_CALL:
        TUTTI_TRY(tutti_take_announcement(delegate, note->call));
        end_job_unless_it_can_agree(delegate);
        break;
    case TUTTI__V1__PARTY_NOTE__BODY_REMARK:
        take_party_remark(delegate, note->remark);
        break;
    default:
        break;
    }
    return TUTTI_OK;
}

static void put_out(tutti_delegate *delegate, tutti_status status, const char *why)
{
    tutti_registry *registry = &delegate->forum->registry;
    const tutti_cause cause =
        tutti_make_cause(status, TUTTI_NO_RANK, "%s",
                         status == TUTTI_ERR_MEMORY ? "the aggregator is out of memory" : why);
    if (status == TUTTI_ERR_MEMORY && delegate->member.job)
        tutti_registry_end_job(registry, delegate->member.job, &cause);
    tutti_registry_lose(registry, &delegate->member, cause.text);
    if (!delegate->dismissed)
        dismiss_delegate(&delegate->member, &cause);
}

void tutti_forum_take_message(tutti_delegate *delegate, tutti_span message)
{
    while (message.nbytes > 0 && !delegate->dismissed) {
        ProtobufCMessage *note;
        tutti_status status = tutti_next_note(&message, &tutti__v1__party_note__descriptor, &note);
        if (status == TUTTI_OK)
            status = take_party_note(delegate, (tutti_party_note *)note);
        tutti_free_note(note);
        if (status == TUTTI_OK && delegate->outbox.count > MOST_UNREAD_NOTES)
            status = TUTTI_FAIL(TUTTI_ERR_PEER, "it does not read its messages");
        if (status != TUTTI_OK)
            put_out(delegate, status, tutti_last_error());
    }
}

void tutti_forum_check_outbox(tutti_delegate *delegate)
{
    if (delegate->outbox.starved && !delegate->dismissed)
        put_out(delegate, TUTTI_ERR_MEMORY, NULL);
    else if (delegate->member.job)
        tutti_exchange_resume(delegate->member.job);
}

tutti_delegate *tutti_forum_greet(tutti_forum *forum, const tutti_claim *peer)
{
    tutti_delegate *delegate = calloc(1, sizeof *delegate);
    if (!delegate)
        return NULL;
    delegate->member.claim = *peer;
    delegate->forum = forum;
    delegate->since_ms = forum->registry.clock.now_ms;
    delegate->next = forum->delegates;
    if (forum->delegates)
        forum->delegates->previous = delegate;
    return forum->delegates = delegate;
}

bool tutti_forum_has_overstayed(const tutti_delegate *delegate)
{
    const int64_t stay_ms = delegate->forum->registry.clock.now_ms - delegate->since_ms;
    return delegate->dismissed ? stay_ms > VERDICT_WAIT_MS
                               : !delegate->said_hello && stay_ms > HELLO_WAIT_MS;
}

void tutti_forum_drop(tutti_delegate *delegate, const char *how)
{
    tutti_forum *forum = delegate->forum;
    tutti_registry_lose(&forum->registry, &delegate->member, how);
    tutti_delegate **link = &forum->with_mail;
    while (delegate->has_mail && *link != delegate)
        link = &(*link)->next_with_mail;
    if (delegate->has_mail)
        *link = delegate->next_with_mail;
    *(delegate->previous ? &delegate->previous->next : &forum->delegates) = delegate->next;
    if (delegate->next)
        delegate->next->previous = delegate->previous;
    tutti_outbox_clear(&delegate->outbox);
    free(delegate->input.starts);
    free(delegate->own_roster);
    free(delegate);
}
