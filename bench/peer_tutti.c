#include "peer.h"

#include <tutti.h>

#include <stdio.h>
#include <stdlib.h>

static tutti_comm *comm;
static size_t counts[MOST_BENCH_RANKS];

static bool check(tutti_status status)
{
    if (status != TUTTI_OK) {
        fprintf(stderr, "%s\n", tutti_last_error());
        exit(EXIT_FAILURE);
    }
    return true;
}

void peer_start(int *rank, int *size)
{
    check(tutti_init(NULL, &comm));
    *rank = tutti_rank(comm);
    *size = tutti_world_size(comm);
}

void peer_prepare(size_t count)
{
    for (int rank = 0; rank < MOST_BENCH_RANKS; rank++)
        counts[rank] = count;
}

bool peer_run(const peer_call *call)
{
    const float *send = call->send;
    float *recv = call->recv;
    switch (call->kind) {
    case ALLREDUCE:
        return check(tutti_allreduce(comm, recv, recv, call->count, TUTTI_F32, TUTTI_SUM));
    case REDUCE:
        return check(tutti_reduce(comm, send, recv, call->count, TUTTI_F32, TUTTI_SUM, call->root));
    case REDUCE_SCATTER:
        return check(tutti_reduce_scatter(comm, send, recv, call->count, TUTTI_F32, TUTTI_SUM));
    case REDUCE_SCATTERV:
        return check(tutti_reduce_scatterv(comm, send, recv, counts, TUTTI_F32, TUTTI_SUM));
    case BROADCAST:
        return check(tutti_broadcast(comm, recv, call->count, TUTTI_F32, call->root));
    case ALLGATHER:
        return check(tutti_allgather(comm, send, recv, call->count, TUTTI_F32));
    case ALLGATHERV:
        return check(tutti_allgatherv(comm, send, recv, counts, TUTTI_F32));
    case GATHER:
        return check(tutti_gather(comm, send, recv, call->count, TUTTI_F32, call->root));
    case GATHERV:
        return check(tutti_gatherv(comm, send, recv, counts, TUTTI_F32, call->root));
    case SCATTER:
        return check(tutti_scatter(comm, send, recv, call->count, TUTTI_F32, call->root));
    case SCATTERV:
        return check(tutti_scatterv(comm, send, recv, counts, TUTTI_F32, call->root));
    case ALLTOALL:
        return check(tutti_alltoall(comm, send, recv, call->count, TUTTI_F32));
    case ALLTOALLV:
        return check(tutti_alltoallv(comm, send, counts, recv, counts, TUTTI_F32));
    default:
        return check(tutti_barrier(comm));
    }
}

double peer_largest(double value)
{
    check(tutti_allreduce(comm, &value, &value, 1, TUTTI_F64, TUTTI_MAX));
    return value;
}

void peer_stop(void)
{
    check(tutti_finalize(comm));
}
