/* Certificates, admission, and what the aggregator lets a party see and do. */
#include "support/suites.h"

#include "federated/rpc/rpc.h"
#include "job/history.h"
#include "support/pki.h"
#include "support/trial.h"

#include <stdlib.h>

static const struct {
    certificate_wish wish;
    const char *keys;
    const char *words;
} wrong_parties[] = {
    {{.name = "p1", .from_other_ca = true}, "", "refused the certificate"},
    {{.name = "p1", .trusts_other_ca = true}, "", "aggregator's certificate is not trusted"},
    {{.name = "p1", .from_s = -7200, .until_s = -3600}, "", "expired on"},
    {{.name = "p1", .from_s = 3600}, "", "not valid before"},
    {{.name = "p1", .with_other_key = true}, "", "does not match the certificate"},
    {{.name = "p1", .serves = true}, "", "clientAuth"},
    {{.name = "p1"}, "server_name=elsewhere.test", "does not carry the name 'elsewhere.test'"},
    {{.name = "mallory"}, "", "'mallory' is not among the aggregator's parties"},
    {{.name = "p1"}, "rank=0", "makes it rank 1, but it claims rank 0"},
    {{.name = "p1"}, "parties=p1,p9", "'p9', which the aggregator does not admit"},
    {{0}, "insecure=on", "requires mutual TLS"},
};

START_TEST(a_wrong_certificate_is_named_and_the_job_goes_on)
{
    const tutti_phrase keys =
        tutti_make_phrase("%s %s", wrong_parties[_i].keys,
                          wrong_parties[_i].wish.name ? pki_keys(wrong_parties[_i].wish).text : "");
    test_job job = {.medium = OVER_FEDERATED,
                    .size = 2,
                    .server_assigns_ranks = true,
                    .server_keys = "parties=p0,p1",
                    .body = sum_ranks,
                    .rank_keys = {[2] = keys.text}};
    job_open(&job);
    job_start_server(&job);
    job_start_rank(&job, 0);
    job_mark(&job);
    job_start_rank(&job, 2);
    job_expect_failure(
        &job, 2, (expected_failure){TUTTI_ERR_AUTH, ANY_CULPRIT, 5000, {wrong_parties[_i].words}});
    job_start_rank(&job, 1);
    job_expect_success(&job);
    job_close(&job);
}
END_TEST

START_TEST(a_party_never_falls_back_to_plain_text)
{
    test_job job = {.medium = OVER_FEDERATED, .size = 1, .server_keys = "insecure=on"};
    job_start(&job);
    job_expect_failure(&job, 0,
                       (expected_failure){TUTTI_ERR_AUTH, ANY_CULPRIT, 0, {"insecure=on"}});
    job_close(&job);
}
END_TEST

static tutti_status check_own_name(tutti_comm *comm, const test_job *job)
{
    const char *const *names = job->argument;
    for (int rank = 0; rank < job->size; rank++)
        REQUIRE(!strcmp(tutti_rank_name(comm, rank), names[rank]), "rank %d is %s", rank,
                tutti_rank_name(comm, rank));
    return sum_ranks(comm, job);
}

START_TEST(names_decide_ranks)
{
    job_run(&(test_job){.medium = OVER_FEDERATED,
                        .size = 3,
                        .server_assigns_ranks = true,
                        .server_keys = "parties=p2,p0,p1",
                        .body = check_own_name,
                        .argument = (const char *[]){"p2", "p0", "p1"}});
    job_run(&(test_job){.medium = OVER_FEDERATED,
                        .size = 2,
                        .server_assigns_ranks = true,
                        .server_keys = "parties=p0,p1,p2",
                        .keys = "parties=p1,p0",
                        .body = check_own_name,
                        .argument = (const char *[]){"p1", "p0"}});
    job_run(&(test_job){.medium = OVER_FEDERATED,
                        .size = 2,
                        .server_keys = "insecure=on parties=a,b",
                        .keys = "insecure=on",
                        .body = check_own_name,
                        .argument = (const char *[]){"a", "b"}});
}
END_TEST

START_TEST(a_second_aggregator_cannot_share_the_port)
{
    test_job job = {.medium = OVER_FEDERATED, .size = 1};
    tutti_server *second;
    job_open(&job);
    job_start_server(&job);
    ck_assert_int_eq(
        tutti_server_start(
            tutti_make_phrase("insecure=on world_size=1 listen=%s", job.board->address.text).text,
            &second),
        TUTTI_ERR_NETWORK);
    job_close(&job);
}
END_TEST

/* ---- A party written against the protocol, which sees every note ---- */

typedef struct {
    tutti_rpc *rpc;
    tutti_stream *stream;
    tutti_outbox outbox;
    tutti_span unread;
    ProtobufCMessage *last;
} raw_party;

static void raw_join(raw_party *raw, const test_job *job, uint32_t version)
{
    Tutti__V1__Hello hello = TUTTI__V1__HELLO__INIT;
    hello.oldest_version = hello.newest_version = version;
    hello.job = tutti_text_to_wire("default");
    hello.rank_plus_one = 2;
    hello.window_bytes = 65536;
    ck_assert_int_eq(tutti_rpc_open(TUTTI_SHOW_NOTHING, &raw->rpc), TUTTI_OK);
    ck_assert_int_eq(tutti_rpc_dial(raw->rpc, &(tutti_endpoint){"127.0.0.1", job_port(job)}, NULL,
                                    NULL, &raw->stream),
                     TUTTI_OK);
    tutti_post_note(&raw->outbox, TUTTI_PARTY_NOTE(HELLO, hello, &hello));
}

/* Skips the notes of other kinds, which must not be chunks. */
static const tutti_aggregator_note *raw_await(raw_party *raw,
                                              Tutti__V1__AggregatorNote__BodyCase kind)
{
    for (;;) {
        while (raw->unread.nbytes == 0) {
            tutti_event event;
            tutti_stream_write(raw->stream, &raw->outbox);
            tutti_rpc_interpret(raw->rpc, tutti_rpc_wait(raw->rpc, 50), &event);
            ck_assert_int_ne(event.kind, TUTTI_EVENT_ENDED);
            if (event.kind == TUTTI_EVENT_MESSAGE)
                raw->unread = event.message;
        }
        tutti_free_note(raw->last);
        ck_assert_int_eq(
            tutti_next_note(&raw->unread, &tutti__v1__aggregator_note__descriptor, &raw->last),
            TUTTI_OK);
        const tutti_aggregator_note *note = (const tutti_aggregator_note *)raw->last;
        if (note->body_case == kind)
            return note;
        ck_assert_int_ne(note->body_case, TUTTI__V1__AGGREGATOR_NOTE__BODY_CHUNK);
    }
}

static tutti_phrase raw_verdict(raw_party *raw, tutti_status status)
{
    tutti_phrase text;
    const Tutti__V1__Verdict *verdict =
        raw_await(raw, TUTTI__V1__AGGREGATOR_NOTE__BODY_VERDICT)->verdict;
    tutti_text_from_wire(verdict->text, text.text, sizeof text.text);
    ck_assert_msg(verdict->status == status, "%s", text.text);
    tutti_free_note(raw->last);
    tutti_outbox_clear(&raw->outbox);
    tutti_stream_close(raw->stream);
    tutti_rpc_close(raw->rpc);
    return text;
}

static tutti_call_record raw_call(raw_party *raw, tutti_signature signature)
{
    static tutti_history history;
    tutti_history_enter(&history, signature);
    Tutti__V1__Record record = tutti_record_to_wire(&history.current);
    Tutti__V1__Call call = TUTTI__V1__CALL__INIT;
    Tutti__V1__Report report = TUTTI__V1__REPORT__INIT;
    call.record = report.last = &record;
    tutti_post_note(&raw->outbox, signature.kind == TUTTI_CALL_FINALIZE
                                      ? TUTTI_PARTY_NOTE(REPORT, report, &report)
                                      : TUTTI_PARTY_NOTE(CALL, call, &call));
    return history.current;
}

static void start_all_but_rank_1(test_job *job, raw_party *raw, uint32_t version)
{
    job->medium = OVER_FEDERATED;
    job->keys = job->server_keys = "insecure=on";
    job_open(job);
    job_start_server(job);
    for (int rank = 0; rank < job->size; rank += 2)
        job_start_rank(job, rank);
    raw_join(raw, job, version);
}

START_TEST(a_newer_party_is_told_both_versions)
{
    test_job job = {.size = 2};
    raw_party raw = {0};
    start_all_but_rank_1(&job, &raw, 7);
    ck_assert_ptr_nonnull(
        strstr(raw_verdict(&raw, TUTTI_ERR_UNSUPPORTED).text,
               "versions 7 to 7 of the federated protocol, and the aggregator speaks 1 to 1"));
    job_close(&job);
}
END_TEST

static tutti_status scatter_letters(tutti_comm *comm, const test_job *job)
{
    char own[4];
    (void)job;
    return tutti_scatter(comm, "aaaabbbbcccc", own, 4, TUTTI_U8, 0);
}

START_TEST(a_party_is_sent_its_own_block_and_no_other)
{
    test_job job = {.size = 3, .body = scatter_letters};
    raw_party raw = {0};
    start_all_but_rank_1(&job, &raw, 1);
    raw_await(&raw, TUTTI__V1__AGGREGATOR_NOTE__BODY_START);
    raw_call(&raw, (tutti_signature){
                       .kind = TUTTI_CALL_SCATTER, .count = 4, .type_and_op = TUTTI_U8 << 4});
    const Tutti__V1__Chunk *chunk = raw_await(&raw, TUTTI__V1__AGGREGATOR_NOTE__BODY_CHUNK)->chunk;
    ck_assert(chunk->data.len == 4 && !memcmp(chunk->data.data, "bbbb", 4));
    raw_call(&raw, (tutti_signature){.kind = TUTTI_CALL_FINALIZE});
    raw_verdict(&raw, TUTTI_OK);
    job_close(&job);
}
END_TEST

static tutti_status idle_until_failure(tutti_comm *comm, const test_job *job)
{
    (void)job;
    while (tutti_health(comm, NULL) == TUTTI_OK)
        sleep_ms(1);
    return TUTTI_OK;
}

START_TEST(a_party_that_breaks_the_rules_is_named)
{
    static uint8_t data[32768];
    test_job job = {.size = 2, .body = idle_until_failure};
    raw_party raw = {0};
    start_all_but_rank_1(&job, &raw, 1);
    ck_assert_uint_eq(raw_await(&raw, TUTTI__V1__AGGREGATOR_NOTE__BODY_START)->start->chunk_bytes,
                      sizeof data);
    const tutti_call_record record =
        raw_call(&raw, (tutti_signature){.kind = TUTTI_CALL_ALLREDUCE, .count = 1 << 20});
    Tutti__V1__Chunk chunk = TUTTI__V1__CHUNK__INIT;
    chunk.number = record.number;
    chunk.hash = record.hash;
    chunk.data = (ProtobufCBinaryData){sizeof data, data};
    for (int i = 0; i < 3; i++, chunk.offset += _i == 0 ? sizeof data : 0)
        tutti_post_note(&raw.outbox, TUTTI_PARTY_NOTE(CHUNK, chunk, &chunk));
    raw_verdict(&raw, TUTTI_ERR_PEER);
    job_expect_failure(
        &job, 0,
        (expected_failure){
            TUTTI_ERR_PEER, 1, 0, {_i == 0 ? "more than its window" : "a chunk that was not due"}});
    job_close(&job);
}
END_TEST

static tutti_status reduce_with_a_latecomer(tutti_comm *comm, const test_job *job)
{
    (void)job;
    sleep_ms(tutti_rank(comm) == 0 ? 500 : 0);
    return run_trial(comm, (trial){.kind = TUTTI_CALL_ALLREDUCE,
                                   .type = TUTTI_F32,
                                   .count = 16 << 20,
                                   .in_place = true});
}

static void check_server_memory(const test_job *job, int rank)
{
    (void)job;
    REQUIRE(rank != THE_SERVER || own_status_figure("VmHWM:") < 64 << 10,
            "the aggregator took %ld KiB", own_status_figure("VmHWM:"));
}

START_TEST(the_aggregator_holds_less_than_one_message)
{
    job_run(&(test_job){.medium = OVER_FEDERATED,
                        .size = 2,
                        .body = reduce_with_a_latecomer,
                        .conclude = SANITIZED ? NULL : check_server_memory});
}
END_TEST

void add_federation_tests(TCase *tests)
{
    ADD_FOR_EACH(tests, a_wrong_certificate_is_named_and_the_job_goes_on, wrong_parties);
    tcase_add_test(tests, a_party_never_falls_back_to_plain_text);
    tcase_add_test(tests, names_decide_ranks);
    tcase_add_test(tests, a_second_aggregator_cannot_share_the_port);
    tcase_add_test(tests, a_newer_party_is_told_both_versions);
    tcase_add_test(tests, a_party_is_sent_its_own_block_and_no_other);
    tcase_add_loop_test(tests, a_party_that_breaks_the_rules_is_named, 0, 2);
    tcase_add_test(tests, the_aggregator_holds_less_than_one_message);
}
