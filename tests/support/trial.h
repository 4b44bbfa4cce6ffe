/* One collective on seeded data, checked bit for bit against the reference. */
#ifndef TESTS_SUPPORT_TRIAL_H
#define TESTS_SUPPORT_TRIAL_H

#include "base/collective.h"
#include "support/job.h"
#include "support/reference.h"

typedef struct {
    tutti_call_kind kind;
    tutti_type type;
    tutti_op op;
    int root;
    size_t count; /* in the calls that take counts, they vary from 0 to this */
    bool in_place;
    uint64_t seed;
    bool as_request; /* where the kind has such a form */
} trial;

static inline bool is_secure(const tutti_comm *comm)
{
    const char *setting = tutti_setting(comm, "secure_aggregation");
    return setting && !strcmp(setting, "on");
}

/* Returns a failure of the job. A wrong result, a changed input or a stray write ends the process.
 */
tutti_status run_trial(tutti_comm *comm, trial plan);

/* The same in halves, between which a request is pending. */
typedef struct trial_state trial_state;
trial_state *begin_trial(tutti_comm *comm, trial plan);
tutti_status finish_trial(trial_state *state);

/* Every rank that starts from the same state draws the same. */
trial random_trial(uint64_t *state, int size, size_t most_bytes);

/* One random step: a call, several requests at once, or a split with such steps in each group. */
tutti_status run_random_step(tutti_comm *comm, uint64_t *state, size_t most_bytes);

#endif
