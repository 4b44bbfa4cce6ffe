/* The aggregator's thread: it carries messages between gRPC and the forum. */
#include "federated/federated.h"

#include "base/thread.h"
#include "federated/rpc/rpc.h"
#include "federated/server/forum.h"

#include <stdlib.h>

enum { GOODBYE_MS = 500 };

typedef struct {
    tutti_forum forum;
    tutti_identity identity;
    tutti_rpc *rpc;
    atomic_bool stopping;
    tutti_thread thread;
} aggregator;

static void part_with(tutti_delegate *delegate, const char *how)
{
    tutti_stream_close(delegate->stream);
    tutti_forum_drop(delegate, how);
}

static void greet_stream(aggregator *self, tutti_stream *stream)
{
    tutti_claim peer = {.rank = TUTTI_NO_RANK};
    tutti_stream_describe_peer(stream, &peer);
    tutti_delegate *delegate =
        atomic_load(&self->stopping) ? NULL : tutti_forum_greet(&self->forum, &peer);
    if (!delegate) {
        tutti_stream_close(stream);
        return;
    }
    delegate->stream = stream;
    tutti_stream_set_owner(stream, delegate);
}

static void write_mail(tutti_delegate *delegate)
{
    tutti_stream_write(delegate->stream, &delegate->outbox);
    if (delegate->dismissed && !tutti_stream_is_writing(delegate->stream))
        part_with(delegate, "it was dismissed");
    else
        tutti_forum_check_outbox(delegate);
}

static void write_all_mail(tutti_forum *forum)
{
    for (tutti_delegate *delegate; (delegate = tutti_forum_next_with_mail(forum));)
        write_mail(delegate);
}

static void turn_aggregator_once(aggregator *self)
{
    tutti_forum *forum = &self->forum;
    tutti_event event;
    tutti_rpc_interpret(self->rpc, tutti_rpc_wait(self->rpc, TUTTI_TICK_MS), &event);
    tutti_advance_clock(&forum->registry.clock);
    if (event.kind == TUTTI_EVENT_OPENED)
        greet_stream(self, event.stream);
    else if (event.kind == TUTTI_EVENT_MESSAGE)
        tutti_forum_take_message(event.owner, event.message);
    else if (event.kind == TUTTI_EVENT_WRITTEN)
        write_mail(event.owner);
    else if (event.kind == TUTTI_EVENT_ENDED)
        part_with(event.owner, event.how.text);

    if (tutti_registry_tick(&forum->registry)) {
        for (tutti_delegate *delegate = forum->delegates, *next; delegate; delegate = next) {
            next = delegate->next;
            if (tutti_forum_has_overstayed(delegate))
                part_with(delegate, "it overstayed");
        }
    }
    write_all_mail(forum);
}

static void *run_aggregator(void *argument)
{
    aggregator *self = argument;
    tutti_forum *forum = &self->forum;
    while (!atomic_load(&self->stopping))
        turn_aggregator_once(self);
    tutti_registry_end_all(&forum->registry, &(tutti_cause){TUTTI_ERR_PEER, TUTTI_NO_RANK,
                                                            "the aggregator was stopped"});
    for (tutti_delegate *delegate = forum->delegates, *next; delegate; delegate = next) {
        next = delegate->next;
        if (!delegate->dismissed)
            part_with(delegate, "the aggregator was stopped");
    }
    write_all_mail(forum);
    for (const int64_t deadline_ms = tutti_now_ms() + GOODBYE_MS;
         forum->delegates && tutti_now_ms() < deadline_ms;)
        turn_aggregator_once(self);
    while (forum->delegates)
        part_with(forum->delegates, "the aggregator was stopped");
    return NULL;
}

static tutti_status start_aggregator(const tutti_config *config, tutti_outcomes *outcomes,
                                     tutti_phrase *address, void **state)
{
    aggregator *self = *state = calloc(1, sizeof *self);
    if (!self)
        return TUTTI_OUT_OF_MEMORY();
    tutti_forum_open(&self->forum, config, outcomes);
    if (!self->forum.insecure)
        TUTTI_TRY(tutti_identity_load(config, TUTTI_ROLE_AGGREGATOR, &self->identity));
    tutti_endpoint at;
    sigset_t before;
    tutti_parse_endpoint(config->text[TUTTI_KEY_LISTEN], &at);
    tutti_block_signals(&before);
    tutti_status status = tutti_rpc_open(self->forum.registry.verbosity, &self->rpc);
    if (status == TUTTI_OK)
        status = tutti_rpc_listen(self->rpc, &at, self->forum.insecure ? NULL : &self->identity);
    tutti_restore_signals(&before);
    TUTTI_TRY(status);
    *address = tutti_dialable_address(at.host, at.port, config->text[TUTTI_KEY_ADVERTISE]);
    return tutti_thread_start(&self->thread, run_aggregator, self);
}

static void stop_aggregator(void *state)
{
    aggregator *self = state;
    sigset_t before;
    atomic_store(&self->stopping, true);
    tutti_thread_join(&self->thread);
    tutti_block_signals(&before);
    tutti_rpc_close(self->rpc);
    tutti_restore_signals(&before);
    tutti_identity_free(&self->identity);
    free(self);
}

const tutti_server_backend tutti_aggregator_backend = {start_aggregator, stop_aggregator};
