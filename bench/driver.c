/* Times collectives through whichever library it is linked with, and checks their results.
 *
 *     driver COLLECTIVE,... BYTES,...        prints "COLLECTIVE BYTES MICROSECONDS" for each pair
 *
 * BYTES is one rank's block. A batch of calls runs back to back, with the root moving on in each
 * call, and takes as long as its slowest rank. The figure is the median batch's time per call. */
#include "peer.h"
#include "timing.h"

#include <stdio.h>
#include <string.h>

static const char *const names[COLLECTIVES] = {
    "allreduce", "reduce",     "reduce_scatter", "reduce_scatterv", "broadcast",
    "allgather", "allgatherv", "gather",         "gatherv",         "scatter",
    "scatterv",  "alltoall",   "alltoallv",      "barrier"};

static int rank;
static int size;

static float input(int of_rank, size_t index)
{
    return (float)(index % 1021) + 1024.0F * (float)(of_rank + 1);
}

static float sum_of_inputs(size_t index)
{
    return (float)size * (float)(index % 1021) + 512.0F * (float)(size * (size + 1));
}

static size_t result_count(const peer_call *call)
{
    const bool only_at_root = call->kind == REDUCE || call->kind == GATHER || call->kind == GATHERV;
    const bool all_blocks =
        (call->kind >= ALLGATHER && call->kind <= GATHERV) || call->kind >= ALLTOALL;
    if (call->kind == BARRIER || (only_at_root && rank != call->root))
        return 0;
    return call->count * (all_blocks ? (size_t)size : 1);
}

static float expected(const peer_call *call, int block, size_t index)
{
    const size_t in_own_block = (size_t)rank * call->count + index;
    if (call->kind <= REDUCE_SCATTERV)
        return sum_of_inputs(call->kind <= REDUCE ? index : in_own_block);
    if (call->kind <= GATHERV)
        return input(call->kind == BROADCAST ? call->root : block, index);
    return input(call->kind <= SCATTERV ? call->root : block, in_own_block);
}

/* Returns false if the library lacks the collective. */
static bool run_and_check(peer_call *call)
{
    const size_t results = result_count(call);
    memset(call->recv, 0, results * sizeof(float));
    if (call->kind == ALLREDUCE || (call->kind == BROADCAST && rank == call->root))
        memcpy(call->recv, call->send, call->count * sizeof(float));
    if (!peer_run(call))
        return false;
    for (size_t start = 0, block = 0; start < results; start += call->count, block++) {
        for (size_t i = 0; i < call->count; i++) {
            if (call->recv[start + i] != expected(call, (int)block, i)) {
                fprintf(stderr, "rank %d: %s of %zu floats is wrong at %zu\n", rank,
                        names[call->kind], call->count, start + i);
                exit(EXIT_FAILURE);
            }
        }
    }
    return true;
}

static double time_batch(void *context, long calls)
{
    peer_call *call = context;
    peer_run(&(peer_call){.kind = BARRIER});
    const double start = seconds_now();
    for (long i = 0; i < calls; i++) {
        call->root = call->root + 1 < size ? call->root + 1 : 0;
        peer_run(call);
    }
    return peer_largest(seconds_now() - start);
}

static void measure(collective kind, size_t nbytes)
{
    const size_t count = nbytes / sizeof(float);
    peer_call call = {kind, aligned_floats(count * (size_t)size),
                      aligned_floats(count * (size_t)size), count, 0};
    for (size_t i = 0; i < count * (size_t)size; i++)
        call.send[i] = input(rank, i);
    peer_prepare(count);
    if (run_and_check(&call)) {
        const double call_us = median_microseconds(time_batch, &call);
        run_and_check(&call);
        if (rank == 0)
            printf("%s %zu %.4f\n", names[kind], nbytes, call_us);
    }
    fflush(stdout);
    free(call.send);
    free(call.recv);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s COLLECTIVE,... BYTES,...\n", argv[0]);
        return 2;
    }
    peer_start(&rank, &size);
    if (size > MOST_BENCH_RANKS)
        return 2;
    for (char *rest = argv[1], *name; (name = strsep(&rest, ","));) {
        collective kind = ALLREDUCE;
        while (kind < COLLECTIVES && strcmp(name, names[kind]) != 0)
            kind++;
        if (kind == COLLECTIVES) {
            fprintf(stderr, "'%s' is not a collective\n", name);
            return 2;
        }
        if (kind == BARRIER)
            measure(kind, 0);
        for (char *next = argv[2]; *next && kind != BARRIER; next += *next != '\0')
            measure(kind, strtoul(next, &next, 10));
    }
    peer_stop();
    return 0;
}
