/* Random calls, requests and groups on random jobs, in which one rank is killed, frozen or cut off
 * at a random moment. CHAOS_ROUNDS sets the number of rounds, and CHAOS_SEED the seed of the first.
 */
#include "support/suites.h"

#include "support/hosts.h"
#include "support/trial.h"

#include <signal.h>
#include <stdlib.h>

enum { PEER_TIMEOUT_MS = 700 };

typedef enum { KILL, FREEZE, CUT_OFF } blow;

typedef struct {
    uint64_t seed;
    int victim;
    blow blow;
} chaos_round;

static int number_from_environment(const char *name, int fallback)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

static void isolate_the_victim(const test_job *job, int rank)
{
    const chaos_round *round = job->argument;
    if (round->blow == CUT_OFF && rank == round->victim)
        hosts_enter(0);
}

static tutti_status call_until_failure(tutti_comm *comm, const test_job *job)
{
    uint64_t state = ((const chaos_round *)job->argument)->seed;
    for (;;)
        TUTTI_TRY(run_random_step(comm, &state, 1 << 20));
}

START_TEST(every_survivor_names_the_victim)
{
    uint64_t state = (uint64_t)_i;
    const tutti_phrase keys =
        tutti_make_phrase("peer_timeout=%dms server_name=127.0.0.1", PEER_TIMEOUT_MS);
    chaos_round round = {.seed = next_random(&state)};
    test_job job = {.keys = keys.text,
                    .argument = &round,
                    .prepare = isolate_the_victim,
                    .body = call_until_failure};
    job.medium = (medium)random_below(&state, MEDIA);
    job.size = 2 + random_below(&state, 7);
    job.embedded = random_below(&state, 2);
    round.victim = random_below(&state, job.size);
    round.blow = (blow)(random_below(&state, 4) % 3);
    job.secure = job.medium == OVER_FEDERATED && random_below(&state, 2);
    if (round.blow == CUT_OFF && !hosts_open(1))
        return;

    job_open(&job);
    if (round.blow == CUT_OFF)
        job.board->address =
            tutti_make_phrase("10.9.0.%d:7000", job.embedded && round.victim == 0 ? 1 : 100);
    job_start_server(&job);
    for (int rank = 0; rank < job.size; rank++)
        job_start_rank(&job, rank);
    job_await_joined(&job);
    sleep_ms(random_below(&state, 100) >> random_below(&state, 6));
    job_mark(&job);
    if (round.blow == CUT_OFF)
        hosts_cut_off(0);
    else
        kill(job.pids[round.victim], round.blow == KILL ? SIGKILL : SIGSTOP);

    const tutti_phrase name = tutti_make_phrase("rank %d (", round.victim);
    const expected_failure expected = {
        TUTTI_ERR_PEER,
        round.victim,
        round.blow == KILL && job.medium != OVER_FEDERATED ? 1000 : PEER_TIMEOUT_MS + 2000,
        {name.text}};
    job_expect_others_to_fail(&job, round.victim, expected);
    if (round.blow == FREEZE)
        kill(job.pids[round.victim], SIGCONT);
    if (round.blow != KILL) /* the victim neither hangs nor gets wrong data */
        job_expect_failure(&job, round.victim,
                           (expected_failure){TUTTI_ERR_PEER, ANY_CULPRIT, 0, {"lost"}});
    job_close(&job);
}
END_TEST

void add_chaos_tests(TCase *tests)
{
    const int first = number_from_environment("CHAOS_SEED", 0);
    tcase_add_loop_test(tests, every_survivor_names_the_victim, first,
                        first + number_from_environment("CHAOS_ROUNDS", 200));
}
