/* Secure aggregation among honest parties: its numbers, its refusals and its settings.
 * test_dishonest.py has the aggregators that cheat, and what an aggregator sees. */
#include "support/suites.h"

#include "federated/secure/fixed.h"
#include "support/trial.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>

static test_job secure_job(int size, tutti_status (*body)(tutti_comm *, const test_job *))
{
    return (test_job){.medium = OVER_FEDERATED, .secure = true, .size = size, .body = body};
}

static void expect_all_refused(test_job job, expected_failure expected)
{
    job_start(&job);
    job_expect_others_to_fail(&job, TUTTI_NO_RANK, expected);
    job_close(&job);
}

static bool fits(tutti_fixed_form form, int parties, uint64_t element)
{
    /* Among others, so that both the scan by runs and the one by elements meet it. */
    static uint64_t room[700];
    const size_t width = width_of(form.type);
    const size_t at = element % TUTTI_COUNT_OF(room);
    memset(room, 0, sizeof room);
    memcpy((uint8_t *)room + at * width, &element, width);
    const size_t unfit =
        tutti_find_unfit(form, parties, (const uint8_t *)room, TUTTI_COUNT_OF(room));
    ck_assert(unfit == at || unfit == TUTTI_COUNT_OF(room));
    return unfit != at;
}

START_TEST(the_limit_is_exact)
{
    const tutti_type type = (tutti_type)_i;
    const uint64_t sign = UINT64_C(1) << (8 * width_of(type) - 1);
    const uint64_t infinity = element_of(type, (double)INFINITY);
    for (int fraction_bits = 0; fraction_bits <= 62; fraction_bits += 2) {
        const tutti_fixed_form form = {type, fraction_bits};
        const int whole_bits = type == TUTTI_F64 ? 63 : 63 - fraction_bits;
        for (int parties = 1; parties <= 1024; parties *= 2) {
            const uint64_t limit = element_of(type, ldexp(1, whole_bits) / parties);
            ck_assert(fits(form, parties, limit - 1) && fits(form, parties, (limit - 1) | sign));
            ck_assert(!fits(form, parties, limit) && !fits(form, parties, limit | sign));
        }
        /* A third rounds up where the significand has an even number of bits. */
        const uint64_t third = element_of(type, ldexp(1, whole_bits) / 3);
        const bool rounds_up = type == TUTTI_F32 || type == TUTTI_BF16 || third == infinity;
        ck_assert(fits(form, 3, third - rounds_up) && !fits(form, 3, third + !rounds_up));
        ck_assert(!fits(form, 1, infinity) && !fits(form, 1, infinity + 1) &&
                  !fits(form, 1, 2 * sign - 1));
    }
}
END_TEST

static tutti_status sum_at_the_edges(tutti_comm *comm, const test_job *job)
{
    (void)job;
    const bool first = tutti_rank(comm) == 0;
    const float largest = nextafterf(0x1p30F, 0);
    float singles[] = {0x1p-33F, 0x1.000002p-33F, first ? 0x3p-33F : 0,      -0.0F,
                       largest,  -largest,        first ? 0x1p29F : 0x1p-30F};
    const float sums[] = {0, 0x1p-31F, 0x1p-31F, 0, 2 * largest, -2 * largest, 0x1p29F};
    double doubles[] = {0x1p-65, 0x1p-64, first ? 0x1.fffffffffffffp61 : 0x1p-64};
    const double wide_sums[] = {0, 0x1p-63, 0x1.fffffffffffffp61};
    fesetround(FE_UPWARD);
    TUTTI_TRY(tutti_allreduce(comm, singles, singles, TUTTI_COUNT_OF(sums), TUTTI_F32, TUTTI_SUM));
    TUTTI_TRY(
        tutti_allreduce(comm, doubles, doubles, TUTTI_COUNT_OF(doubles), TUTTI_F64, TUTTI_SUM));
    REQUIRE(fegetround() == FE_UPWARD, "the caller's rounding mode was lost");
    for (size_t i = 0; i < TUTTI_COUNT_OF(sums); i++)
        REQUIRE(singles[i] == sums[i] && !signbit(singles[i]) == !signbit(sums[i]), "f32 %zu is %a",
                i, (double)singles[i]);
    for (size_t i = 0; i < TUTTI_COUNT_OF(doubles); i++)
        REQUIRE(doubles[i] == wide_sums[i], "f64 %zu is %a", i, doubles[i]);
    return TUTTI_OK;
}

START_TEST(the_documented_edges_hold)
{
    test_job job = secure_job(2, sum_at_the_edges);
    job_run(&job);
}
END_TEST

static const struct {
    tutti_type type;
    double value;
    const char *limit;
} unfit_values[] = {{TUTTI_F32, (double)NAN, "2^31 / 3"},
                    {TUTTI_F16, -(double)INFINITY, "2^31 / 3"},
                    {TUTTI_F32, 765432100.0, "fewer fraction_bits"},
                    {TUTTI_F64, -3.1e18, "2^63 / 3"}};

/* Rank 0 would be done with its part of the reduce as soon as all had announced it. */
static tutti_status sum_an_unfit_value(tutti_comm *comm, const test_job *job)
{
    enum { COUNT = 300000, INDEX = 299123 };
    const int row = *(const int *)job->argument;
    const tutti_type type = unfit_values[row].type;
    const uint64_t element = element_of(type, unfit_values[row].value);
    static uint64_t data[COUNT];
    tutti_request *request;
    if (tutti_rank(comm) == 1)
        memcpy((uint8_t *)data + INDEX * width_of(type), &element, width_of(type));
    if (row % 2 == 0)
        return tutti_reduce(comm, data, data, COUNT, type, TUTTI_SUM, 2);
    TUTTI_TRY(tutti_iallreduce(comm, data, data, COUNT, type, TUTTI_AVG, &request));
    return tutti_wait(request);
}

START_TEST(an_unfit_value_aborts_all_and_only_its_holder_learns_where)
{
    test_job job = secure_job(3, sum_an_unfit_value);
    job.argument = &_i;
    job_start(&job);
    job_expect_others_to_fail(
        &job, TUTTI_NO_RANK,
        (expected_failure){TUTTI_ERR_ABORTED,
                           1,
                           0,
                           {"reduce #1: rank 1 (p1) aborted: its input to call #1 holds a value "
                            "that secure aggregation cannot sum"}});
    job_expect_failure(
        &job, 1,
        (expected_failure){
            TUTTI_ERR_ABORTED, 1, 0, {"; on this rank, send[299123] is", unfit_values[_i].limit}});
    for (int rank = 0; rank < job.size; rank += 2)
        ck_assert_str_eq(strstr(job.board->outcomes[rank].message, "cannot sum"), "cannot sum");
    job_close(&job);
}
END_TEST

static tutti_status try_what_is_no_sum(tutti_comm *comm, const test_job *job)
{
    const tutti_op ops[] = {TUTTI_PROD, TUTTI_MIN, TUTTI_MAX, TUTTI_BAND, TUTTI_BOR, TUTTI_BXOR};
    int32_t values[2] = {0};
    tutti_comm *group;
    tutti_request *request;
    for (size_t i = 0;
         !strcmp(tutti_setting(comm, "reveal_to_peers"), "off") && i < TUTTI_COUNT_OF(ops); i++)
        REQUIRE(tutti_allreduce(comm, values, values, 1, TUTTI_I32, ops[i]) ==
                        TUTTI_ERR_UNSUPPORTED &&
                    tutti_reduce(comm, values, values, 1, TUTTI_I32, ops[i], 0) ==
                        TUTTI_ERR_UNSUPPORTED &&
                    tutti_ireduce_scatter(comm, values, values + tutti_rank(comm), 1, TUTTI_I32,
                                          ops[i], &request) == TUTTI_ERR_UNSUPPORTED &&
                    strstr(tutti_last_error(), "reveal_to_peers=on"),
                "op %d was not refused", ops[i]);
    REQUIRE(tutti_split(comm, 0, 0, &group) == TUTTI_ERR_UNSUPPORTED && !group, "it split");
    return sum_ranks(comm, job);
}

START_TEST(all_else_is_refused_and_the_job_goes_on)
{
    test_job job = secure_job(2, try_what_is_no_sum);
    job.keys = _i ? "" : "reveal_to_peers=off";
    job_run(&job);
}
END_TEST

START_TEST(settings_must_agree)
{
    test_job job = secure_job(3, sum_ranks);
    job.rank_keys[1] = _i ? "fraction_bits=31" : "reveal_to_peers=off";
    expect_all_refused(job, (expected_failure){TUTTI_ERR_MISMATCH,
                                               ANY_CULPRIT,
                                               0,
                                               {"settings differ", "'p1' has", job.rank_keys[1]}});
}
END_TEST

START_TEST(the_mode_must_agree)
{
    test_job job = {.medium = OVER_FEDERATED,
                    .size = 2,
                    .keys = "parties=p0,p1",
                    .server_keys = "parties=p0,p1"};
    job.rank_keys[_i] = "secure_aggregation=on";
    expect_all_refused(job,
                       (expected_failure){TUTTI_ERR_MISMATCH,
                                          ANY_CULPRIT,
                                          0,
                                          {_i ? "(p1) has secure_aggregation=on, and rank 0"
                                              : "(p0) has secure_aggregation=on, and rank 1"}});
}
END_TEST

START_TEST(a_server_may_require_it)
{
    test_job job = secure_job(2, sum_ranks);
    job.server_keys = "secure_aggregation=on";
    job_run(&job);
    job.secure = false;
    expect_all_refused(job, (expected_failure){TUTTI_ERR_MISMATCH,
                                               TUTTI_NO_RANK,
                                               0,
                                               {"the aggregator requires secure_aggregation=on"}});
}
END_TEST

static tutti_status sum_among_those_present(tutti_comm *comm, const test_job *job)
{
    REQUIRE(tutti_world_size(comm) == 2 && !strcmp(tutti_rank_name(comm, 0), "p1"), "another job");
    return run_trial(
        comm, (trial){.kind = TUTTI_CALL_ALLREDUCE, .type = TUTTI_F32, .count = (size_t)job->size});
}

START_TEST(a_job_may_start_without_a_party)
{
    test_job job = secure_job(3, sum_among_those_present);
    job.keys = "min_parties=2 join_grace=0";
    job_open(&job);
    job_start_server(&job);
    for (int rank = 1; rank < job.size; rank++)
        job_start_rank(&job, rank);
    for (int rank = 1; rank < job.size; rank++)
        ck_assert_msg(job_await_rank(&job, rank)->status == TUTTI_OK, "%s",
                      job.board->outcomes[rank].message);
    job_close(&job);
}
END_TEST

/* Enough for every shape of the tree that a party reduces revealed inputs along. */
static tutti_status reduce_among_many(tutti_comm *comm, const test_job *job)
{
    (void)job;
    for (tutti_call_kind kind = TUTTI_CALL_ALLREDUCE; kind <= TUTTI_CALL_REDUCE_SCATTERV; kind++)
        for (tutti_op op = TUTTI_SUM; op <= TUTTI_PROD; op++)
            TUTTI_TRY(run_trial(comm, (trial){.kind = kind,
                                              .type = TUTTI_F32,
                                              .op = op,
                                              .root = 6,
                                              .count = 9000,
                                              .in_place = true}));
    return TUTTI_OK;
}

START_TEST(many_parties_keep_the_one_order)
{
    test_job job = secure_job(_i ? 16 : 11, reduce_among_many);
    job.keys = "window=64KiB";
    job_run(&job);
}
END_TEST

void add_secrecy_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_limit_is_exact, TUTTI_F16, TUTTI_F64 + 1);
    tcase_add_test(tests, the_documented_edges_hold);
    ADD_FOR_EACH(tests, an_unfit_value_aborts_all_and_only_its_holder_learns_where, unfit_values);
    tcase_add_loop_test(tests, all_else_is_refused_and_the_job_goes_on, 0, 2);
    tcase_add_loop_test(tests, settings_must_agree, 0, 2);
    tcase_add_loop_test(tests, the_mode_must_agree, 0, 2);
    tcase_add_test(tests, a_server_may_require_it);
    tcase_add_test(tests, a_job_may_start_without_a_party);
    tcase_add_loop_test(tests, many_parties_keep_the_one_order, 0, 2);
}
