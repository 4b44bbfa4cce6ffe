/* Random mixes of calls, requests and groups. */
#include "support/trial.h"

enum { MOST_PENDING = 5, MOST_DEPTH = 2, STEPS_IN_GROUP = 3 };

static tutti_status take_step(tutti_comm *comm, uint64_t *state, size_t most_bytes, int depth);

/* Each rank decides for itself which are requests, and in which order it waits. */
static tutti_status run_several_at_once(tutti_comm *comm, uint64_t *state, size_t most_bytes)
{
    static const tutti_call_kind kinds[] = {TUTTI_CALL_ALLREDUCE, TUTTI_CALL_REDUCE_SCATTER,
                                            TUTTI_CALL_ALLGATHER, TUTTI_CALL_BROADCAST};
    trial_state *pending[MOST_PENDING];
    uint64_t own = next_random(state) + (uint64_t)tutti_rank(comm);
    int count = 1 + random_below(state, MOST_PENDING);
    for (int i = 0; i < count; i++) {
        trial plan = random_trial(state, tutti_world_size(comm), most_bytes);
        if (random_below(state, 4) > 0)
            plan.kind = kinds[random_below(state, TUTTI_COUNT_OF(kinds))];
        plan.as_request = random_below(&own, 4) > 0;
        pending[i] = begin_trial(comm, plan);
    }
    tutti_status outcome = TUTTI_OK;
    while (count > 0) {
        const int next = random_below(&own, count);
        const tutti_status status = finish_trial(pending[next]);
        pending[next] = pending[--count];
        REQUIRE(outcome == TUTTI_OK || status == TUTTI_OK || status == outcome,
                "two requests failed differently");
        outcome = outcome == TUTTI_OK ? status : outcome;
    }
    return outcome;
}

typedef struct {
    int color, key;
} wish;

static wish wish_of(uint64_t seed, int rank)
{
    uint64_t state = seed + (uint64_t)rank;
    const int color = random_below(&state, 6) / 2 - (random_below(&state, 8) == 0 ? 3 : 0);
    return (wish){color, random_below(&state, 5) - 2};
}

static void expect_place(const tutti_comm *comm, uint64_t seed, const tutti_comm *group)
{
    const int rank = tutti_rank(comm);
    const wish own = wish_of(seed, rank);
    int size = 0;
    int before = 0;
    for (int other = 0; other < tutti_world_size(comm); other++) {
        const wish theirs = wish_of(seed, other);
        size += theirs.color == own.color;
        before += theirs.color == own.color &&
                  (theirs.key < own.key || (theirs.key == own.key && other < rank));
    }
    REQUIRE(own.color < 0 ? !group : tutti_rank(group) == before && tutti_world_size(group) == size,
            "rank %d became %d of %d", rank, tutti_rank(group), tutti_world_size(group));
}

/* A request of the parent's is under way while the groups work. */
/* NOLINTNEXTLINE(misc-no-recursion): groups nest. */
static tutti_status run_in_groups(tutti_comm *comm, uint64_t *state, size_t most_bytes, int depth)
{
    const uint64_t seed = next_random(state);
    const wish own = wish_of(seed, tutti_rank(comm));
    tutti_comm *group;
    TUTTI_TRY(tutti_split(comm, own.color, own.key, &group));
    expect_place(comm, seed, group);

    trial plan = random_trial(state, tutti_world_size(comm), most_bytes);
    plan.kind = TUTTI_CALL_ALLREDUCE;
    plan.as_request = true;
    trial_state *beside = begin_trial(comm, plan);
    uint64_t inner = seed * 3 + (uint64_t)own.color;
    tutti_status status = TUTTI_OK;
    for (int step = 0; group && step < STEPS_IN_GROUP && status == TUTTI_OK; step++)
        status = take_step(group, &inner, most_bytes, depth + 1);
    const tutti_status left = tutti_finalize(group);
    const tutti_status finished = finish_trial(beside);
    TUTTI_TRY(status);
    return left == TUTTI_OK ? finished : left;
}

/* NOLINTNEXTLINE(misc-no-recursion): groups nest. */
static tutti_status take_step(tutti_comm *comm, uint64_t *state, size_t most_bytes, int depth)
{
    const int dice = random_below(state, 8);
    if (dice == 0 && depth < MOST_DEPTH && !is_secure(comm))
        return run_in_groups(comm, state, most_bytes, depth);
    if (dice <= 2)
        return run_several_at_once(comm, state, most_bytes);
    return run_trial(comm, random_trial(state, tutti_world_size(comm), most_bytes));
}

tutti_status run_random_step(tutti_comm *comm, uint64_t *state, size_t most_bytes)
{
    return take_step(comm, state, most_bytes, 0);
}
