/* Trains a small neural network by federated averaging, and outlives a lost site or aggregator.
 *
 *     tutti run -n 4 -- fedavg 'site-{rank}.csv' 'site-{rank}.ckpt' [ROUNDS [HIDDEN_UNITS]]
 *
 * In a round, each site takes a few steps from the shared model on its own rows. The sites' models
 * are then averaged, weighted by their rows, and each site saves the result. A round depends on
 * nothing but the model before it, so a run that resumes ends with the same bits as one that never
 * stopped. The last column is the label: any value but 0 is positive. */
#include "checkpoint.h"
#include "common.h"
#include "csv.h"
#include "network.h"

#include <tutti.h>

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LOCAL_STEPS = 5, MOST_IDLE_ATTEMPTS = 8 };
static const double learning_rate = 0.25;

const char *const program_name = "fedavg";

/* A failed call goes back to main(), which may retry. A local error goes to fail(), for good. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const tutti_status status_ = (call);                                                       \
        if (status_ != TUTTI_OK)                                                                   \
            return status_;                                                                        \
    } while (0)

typedef struct {
    const char *data_pattern, *checkpoint_pattern;
    size_t rounds, hidden;
} arguments;

/* All that one attempt holds. The next starts afresh, just as a restarted process does. */
typedef struct {
    tutti_comm *comm;
    int rank;
    csv_table data;
    char path[CSV_PATH_BYTES];
    checkpoint state;
    double *scratch; /* the loss, and then a value for each weight */
    bool progressed;
} attempt;

static void read_input(attempt *run, const arguments *given)
{
    if (!csv_read(given->data_pattern, run->rank, &run->data))
        fail(run->comm, "%s", run->data.error);
    if (!csv_path(given->checkpoint_pattern, run->rank, run->path))
        fail(run->comm, "the checkpoint's path is too long");
    const size_t n = run->data.columns;
    if (n < 2)
        fail(run->comm, "the data needs a column of inputs before the label");
    fprintf(stderr, "rank %d: %zu rows used, %zu skipped for missing values\n", run->rank,
            run->data.rows, run->data.skipped);
    for (size_t i = n - 1; i < run->data.rows * n; i += n)
        run->data.values[i] = run->data.values[i] != 0;

    checkpoint *state = &run->state;
    *state = (checkpoint){.net = {.inputs = n - 1, .hidden = given->hidden},
                          .local_steps = LOCAL_STEPS,
                          .learning_rate = learning_rate,
                          .sites = (uint64_t)tutti_world_size(run->comm),
                          .rows = run->data.rows};
    for (size_t j = 0; j < n; j++)
        state->names = 31 * state->names + checksum(run->data.names[j], strlen(run->data.names[j]));
    state->means = allocate(run->comm, n, sizeof(double));
    state->scales = allocate(run->comm, n, sizeof(double));
    state->net.weights = allocate(run->comm, network_size(&state->net), sizeof(double));
    run->scratch = allocate(run->comm, 1 + network_size(&state->net), sizeof(double));
    network_start(&state->net);
}

static tutti_status compare_arguments(const attempt *run, const arguments *given)
{
    uint64_t first[] = {given->rounds, given->hidden};
    TRY(tutti_broadcast(run->comm, first, 2, TUTTI_U64, 0));
    if (first[0] != given->rounds || first[1] != given->hidden)
        fail(run->comm,
             "rank %d has %zu rounds and %zu hidden units, but rank 0 has %" PRIu64 " and %" PRIu64,
             run->rank, given->rounds, given->hidden, first[0], first[1]);
    return TUTTI_OK;
}

/* Gives each input mean 0 and variance 1 over all sites, so that one learning rate suits all. */
static tutti_status standardize(attempt *run)
{
    checkpoint *state = &run->state;
    double *values = run->data.values;
    const size_t n = run->data.columns;
    TRY(tutti_allreduce(run->comm, &state->rows, &state->rows, 1, TUTTI_U64, TUTTI_SUM));
    if (state->rows == 0)
        fail(run->comm, "no site has a complete row");
    for (size_t i = 0; i < run->data.rows * n; i++)
        state->means[i % n] += values[i];
    TRY(tutti_allreduce(run->comm, state->means, state->means, n, TUTTI_F64, TUTTI_SUM));
    for (size_t j = 0; j < n; j++)
        state->means[j] /= (double)state->rows;
    for (size_t i = 0; i < run->data.rows * n; i++)
        state->scales[i % n] += pow(values[i] - state->means[i % n], 2);
    TRY(tutti_allreduce(run->comm, state->scales, state->scales, n, TUTTI_F64, TUTTI_SUM));
    for (size_t j = 0; j < n; j++) {
        const double scale = sqrt(state->scales[j] / (double)state->rows);
        if (!isfinite(scale))
            fail(run->comm, "the values in column '%s' are too large", run->data.names[j]);
        /* What a constant column shows is the rounding of its mean, which must not be magnified. */
        state->scales[j] = scale > 1e-12 * fabs(state->means[j]) ? scale : 1;
    }
    for (size_t i = 0; i < run->data.rows * n; i++)
        if (i % n < n - 1)
            values[i] = (values[i] - state->means[i % n]) / state->scales[i % n];
    return TUTTI_OK;
}

static void save(attempt *run)
{
    if (!checkpoint_save(&run->state, run->path, run->rank))
        fail(run->comm, "cannot save the checkpoint %s: %s", run->path, run->state.error);
}

/* A crash can leave the sites a round apart, or one without its file. All take the newest. */
static tutti_status resume(attempt *run, size_t rounds)
{
    checkpoint *state = &run->state;
    if (!checkpoint_load(state, run->path))
        fail(run->comm, "cannot resume from %s: %s; move it away, or name another file", run->path,
             state->error);
    if (state->round > rounds)
        fail(run->comm, "%s is at round %" PRIu64 ", beyond the %zu asked for", run->path,
             state->round, rounds);

    uint64_t *reached = allocate(run->comm, state->sites, sizeof *reached);
    const tutti_status status = tutti_allgather(run->comm, &state->round, reached, 1, TUTTI_U64);
    int newest = 0;
    for (int rank = 1; rank < tutti_world_size(run->comm); rank++)
        newest = reached[rank] > reached[newest] ? rank : newest;
    state->round = reached[newest];
    free(reached);
    TRY(status);
    TRY(tutti_broadcast(run->comm, state->net.weights, network_size(&state->net), TUTTI_F64,
                        newest));
    save(run);
    if (run->rank == 0 && state->round > 0)
        fprintf(stderr, "resuming after round %" PRIu64 ", from rank %d\n", state->round, newest);
    return TUTTI_OK;
}

/* The loss is that of the shared model at the start of the round, over all sites' rows. */
static tutti_status train_round(attempt *run, double *loss)
{
    network *net = &run->state.net;
    const size_t size = network_size(net);
    const double rows = (double)run->data.rows;
    double *sums = run->scratch;
    double *gradient = sums + 1;
    sums[0] = 0;
    for (int step = 0; step < LOCAL_STEPS && rows > 0; step++) {
        const double own_loss = network_gradient(net, &run->data, gradient);
        if (step == 0)
            sums[0] = own_loss;
        for (size_t i = 0; i < size; i++)
            net->weights[i] -= learning_rate * gradient[i] / rows;
    }

    /* TUTTI_AVG would weigh a small site like a large one. */
    for (size_t i = 0; i < size; i++)
        sums[1 + i] = rows * net->weights[i];
    TRY(tutti_allreduce(run->comm, sums, sums, 1 + size, TUTTI_F64, TUTTI_SUM));
    for (size_t i = 0; i < size; i++)
        net->weights[i] = sums[1 + i] / (double)run->state.rows;
    *loss = sums[0] / (double)run->state.rows;
    return TUTTI_OK;
}

static tutti_status train(attempt *run, const arguments *given)
{
    TRY(tutti_init(NULL, &run->comm));
    run->rank = tutti_rank(run->comm);
    read_input(run, given);
    TRY(compare_columns(run->comm, &run->data));
    TRY(compare_arguments(run, given));
    TRY(standardize(run));
    TRY(resume(run, given->rounds));
    while (run->state.round < given->rounds) {
        double loss;
        TRY(train_round(run, &loss));
        run->state.round++;
        run->progressed = true;
        save(run);
        if (run->rank == 0)
            fprintf(stderr, "round %" PRIu64 " of %zu: loss %.9f\n", run->state.round,
                    given->rounds, loss);
    }
    /* Until this succeeds, another site may still need our checkpoint. */
    return tutti_disconnect(run->comm);
}

static void print_model(const attempt *run)
{
    const checkpoint *state = &run->state;
    const size_t size = network_size(&state->net);
    for (size_t j = 0; j < state->net.inputs; j++)
        printf("input\t%s\t%.17g\t%.17g\n", run->data.names[j], state->means[j], state->scales[j]);
    for (size_t at = 0; at < size - 1; at += state->net.inputs + 2) {
        printf("unit");
        for (size_t i = 0; i < state->net.inputs + 2; i++)
            printf("\t%.17g", state->net.weights[at + i]);
        printf("\n");
    }
    printf("bias\t%.17g\n", state->net.weights[size - 1]);
}

static void release(attempt *run)
{
    tutti_finalize(run->comm);
    csv_free(&run->data);
    free(run->state.means);
    free(run->state.scales);
    free(run->state.net.weights);
    free(run->scratch);
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 5 || argv[1][0] == '-' || argv[2][0] == '-') {
        fputs("usage: fedavg FILE.csv CHECKPOINT [ROUNDS [HIDDEN_UNITS]], where {rank} in a path "
              "stands for the rank\n",
              stderr);
        return 2;
    }
    const arguments given = {argv[1], argv[2],
                             argc > 3 ? parse_count("ROUNDS", argv[3], 1000000000) : 30,
                             argc > 4 ? parse_count("HIDDEN_UNITS", argv[4], 10000) : 8};

    for (unsigned idle = 0;; sleep(idle++)) {
        attempt run = {0};
        const tutti_status status = train(&run, &given);
        if (status == TUTTI_OK) {
            if (run.rank == 0)
                print_model(&run);
            release(&run);
            return finish_output();
        }
        /* A lost site, server or network may come back, and tutti_init waits for it for
         * connect_timeout. A wrong config, certificate or call would only fail again. An abort is
         * someone's decision, and a timeout means that the config's patience is used up. */
        const bool may_pass = status == TUTTI_ERR_PEER || status == TUTTI_ERR_NETWORK;
        idle = run.progressed ? 0 : idle;
        if (!may_pass || idle == MOST_IDLE_ATTEMPTS)
            fail(run.comm, "%s", tutti_last_error());
        fprintf(stderr, "fedavg: %s; trying again\n", tutti_last_error());
        release(&run);
    }
}
