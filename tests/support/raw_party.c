#include "support/raw_party.h"

Tutti__V1__Hello raw_hello(void)
{
    static uint8_t secret[TUTTI_SECRET_BYTES] = {1};
    Tutti__V1__Hello hello = TUTTI__V1__HELLO__INIT;
    hello.oldest_version = hello.newest_version = 1;
    hello.job = tutti_text_to_wire("default");
    hello.rank_plus_one = 2;
    hello.window_bytes = TUTTI_LEAST_WINDOW_BYTES;
    hello.session_secret = (ProtobufCBinaryData){sizeof secret, secret};
    hello.attempt = 1;
    return hello;
}

void raw_dial(raw_party *raw, const test_job *job, const char *keys, Tutti__V1__Hello *hello)
{
    tutti_config config = {0};
    tutti_passage passage = {.config = &config};
    const tutti_phrase text = tutti_make_phrase("%s address=%s", keys, job->board->address.text);
    REQUIRE(tutti_config_read(text.text, &config) == TUTTI_OK &&
                (config.number[TUTTI_KEY_INSECURE] ||
                 tutti_identity_load(&config, TUTTI_ROLE_PARTY, &passage.identity) == TUTTI_OK) &&
                tutti_rpc_open(TUTTI_SHOW_NOTHING, &raw->rpc) == TUTTI_OK &&
                tutti_passage_dial(&passage, raw->rpc, hello, &raw->stream) == TUTTI_OK,
            "cannot dial");
    tutti_identity_free(&passage.identity);
    tutti_config_free(&config);
}

static tutti_event_kind await_event(raw_party *raw)
{
    tutti_event event;
    tutti_stream_write_line(raw->stream, &raw->line);
    tutti_rpc_interpret(raw->rpc, tutti_rpc_wait(raw->rpc, 50), &event);
    if (event.kind == TUTTI_EVENT_MESSAGE)
        raw->unread = event.message;
    return event.kind;
}

const tutti_aggregator_note *raw_await(raw_party *raw, Tutti__V1__AggregatorNote__BodyCase kind)
{
    for (;;) {
        while (tutti_message_bytes(&raw->unread) == 0)
            ck_assert_int_ne(await_event(raw), TUTTI_EVENT_ENDED);
        tutti_free_note(raw->last);
        ck_assert_int_eq(tutti_next_note(&raw->unread, &tutti__v1__aggregator_note__descriptor,
                                         &raw->last, &raw->data),
                         TUTTI_OK);
        const tutti_aggregator_note *note = (const tutti_aggregator_note *)raw->last;
        if (note->body_case == kind)
            return note;
        ck_assert_int_ne(note->body_case, TUTTI__V1__AGGREGATOR_NOTE__BODY_CHUNK);
    }
}

tutti_call_record raw_call(raw_party *raw, tutti_signature signature)
{
    static tutti_history history;
    tutti_history_enter(&history, signature);
    Tutti__V1__Record record = tutti_record_to_wire(&history.current);
    Tutti__V1__Call call = TUTTI__V1__CALL__INIT;
    Tutti__V1__Report report = TUTTI__V1__REPORT__INIT;
    call.record = report.last = &record;
    tutti_post_note(&raw->line.outbox, signature.kind == TUTTI_CALL_FINALIZE
                                           ? TUTTI_PARTY_NOTE(REPORT, report, &report)
                                           : TUTTI_PARTY_NOTE(CALL, call, &call));
    return history.current;
}

void raw_hang_up(raw_party *raw)
{
    tutti_free_note(raw->last);
    tutti_outbox_clear(&raw->line.outbox);
    tutti_stream_close(raw->stream);
    tutti_rpc_close(raw->rpc);
}

void raw_await_end(raw_party *raw)
{
    while (await_event(raw) != TUTTI_EVENT_ENDED)
        ;
    raw_hang_up(raw);
}

tutti_phrase raw_verdict(raw_party *raw, tutti_status status)
{
    tutti_phrase text;
    const Tutti__V1__Verdict *verdict =
        raw_await(raw, TUTTI__V1__AGGREGATOR_NOTE__BODY_VERDICT)->verdict;
    tutti_text_from_wire(verdict->text, text.text, sizeof text.text);
    ck_assert_msg(verdict->status == status, "%s", text.text);
    raw_hang_up(raw);
    return text;
}
