/* The collectives that do not block: each is checked here, and run by its communicator's queue. */
#include "api/queue.h"

#include <stdlib.h>

static tutti_status queue_request(tutti_comm *comm, const tutti_collective *call,
                                  const tutti_placement *placement, tutti_request **request)
{
    TUTTI_TRY(tutti_queue_open(comm));
    *request = calloc(1, sizeof **request);
    if (!*request)
        return TUTTI_OUT_OF_MEMORY();
    (*request)->call = *call;
    (*request)->placement = *placement;
    tutti_queue_add(comm->queue, *request);
    return TUTTI_OK;
}

static tutti_status start_request(tutti_comm *comm, const char *name, tutti_collective call,
                                  size_t count, tutti_request **request)
{
    tutti_placement placement;
    if (request)
        *request = NULL;
    TUTTI_TRY(tutti_comm_check_without_waiting(comm, name));
    tutti_status status =
        request ? tutti_comm_prepare_call(comm, &call, &(tutti_block_counts){.count = count},
                                          &placement)
                : TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "the place for the request is NULL");
    if (status == TUTTI_OK)
        status = queue_request(comm, &call, &placement, request);
    return status == TUTTI_OK ? status : tutti_comm_give_up_call(comm, name, status);
}

tutti_status tutti_iallreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                              tutti_type type, tutti_op op, tutti_request **request)
{
    return start_request(
        comm, "iallreduce",
        (tutti_collective){
            .kind = TUTTI_CALL_ALLREDUCE, .send = send, .recv = recv, .type = type, .op = op},
        count, request);
}

tutti_status tutti_ireduce_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                                   tutti_type type, tutti_op op, tutti_request **request)
{
    return start_request(
        comm, "ireduce_scatter",
        (tutti_collective){
            .kind = TUTTI_CALL_REDUCE_SCATTER, .send = send, .recv = recv, .type = type, .op = op},
        count, request);
}

tutti_status tutti_iallgather(tutti_comm *comm, const void *send, void *recv, size_t count,
                              tutti_type type, tutti_request **request)
{
    return start_request(
        comm, "iallgather",
        (tutti_collective){.kind = TUTTI_CALL_ALLGATHER, .send = send, .recv = recv, .type = type},
        count, request);
}

tutti_status tutti_ibroadcast(tutti_comm *comm, void *data, size_t count, tutti_type type, int root,
                              tutti_request **request)
{
    return start_request(
        comm, "ibroadcast",
        (tutti_collective){
            .kind = TUTTI_CALL_BROADCAST, .send = data, .recv = data, .type = type, .root = root},
        count, request);
}

int tutti_fd(tutti_comm *comm)
{
    if (tutti_comm_check_ownership(comm, "fd") != TUTTI_OK || tutti_queue_open(comm) != TUTTI_OK)
        return -1;
    return tutti_queue_descriptor(comm->queue);
}
