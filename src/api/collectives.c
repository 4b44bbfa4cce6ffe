/* The public collectives: each checks its arguments, takes its number and goes to the backend. */
#include "api/queue.h"
#include "reduce/reduce.h"

__attribute__((always_inline)) static inline tutti_status
check_choices(const tutti_collective *call, int size)
{
    if ((unsigned)call->type >= TUTTI_TYPES)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%d is not a tutti_type", (int)call->type);
    if ((unsigned)call->op >= TUTTI_OPS)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%d is not a tutti_op", (int)call->op);
    if (!tutti_op_fits_type(call->op, call->type))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "the op %s is for %s types, not for %s",
                          tutti_op_name(call->op), call->op == TUTTI_AVG ? "floating" : "integer",
                          tutti_type_name(call->type));
    if (call->root < 0 || call->root >= size)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "root %d is not a rank from 0 to %d", call->root,
                          size - 1);
    return TUTTI_OK;
}

static tutti_status lay_out_counts(const size_t *counts, int size, tutti_type type, size_t *starts,
                                   tutti_layout *layout)
{
    if (!counts)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "counts is NULL");
    if (!tutti_lay_out(counts, size, tutti_type_bytes(type), starts))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "the counts add up to more than memory can hold");
    layout->starts = starts;
    return TUTTI_OK;
}

__attribute__((always_inline)) static inline tutti_status
lay_out_blocks(const tutti_comm *comm, const tutti_block_counts *given, int rank, int size,
               tutti_collective *call)
{
    const tutti_call_shape *shape = &tutti_call_shapes[call->kind];
    const bool all_blocks =
        shape->send == TUTTI_HOLDS_ALL_BLOCKS || shape->recv == TUTTI_HOLDS_ALL_BLOCKS;
    ptrdiff_t total;
    if (shape->varies)
        TUTTI_TRY(lay_out_counts(given->counts, size, call->type, comm->starts, &call->blocks));
    else if (__builtin_mul_overflow(given->count, tutti_type_bytes(call->type),
                                    &call->blocks.nbytes) ||
             __builtin_mul_overflow(call->blocks.nbytes, all_blocks ? size : 1, &total))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "count %zu is more than memory can hold",
                          given->count);
    /* Field by field: a wide load of what was just stored in halves would stall. */
    call->recv_blocks.nbytes = given->count * tutti_type_bytes(call->type);
    call->recv_blocks.starts = shape->varies ? comm->starts : NULL;
    if (call->kind != TUTTI_CALL_ALLTOALLV)
        return TUTTI_OK;
    TUTTI_TRY(lay_out_counts(given->recv_counts, size, call->type, comm->starts + size + 1,
                             &call->recv_blocks));
    const size_t sent = tutti_block_bytes(&call->blocks, rank);
    const size_t received = tutti_block_bytes(&call->recv_blocks, rank);
    if (sent != received)
        return TUTTI_FAIL(
            TUTTI_ERR_ARGUMENT,
            "this rank's own block has send_counts[%d] = %zu but recv_counts[%d] = %zu", rank,
            sent / tutti_type_bytes(call->type), rank, received / tutti_type_bytes(call->type));
    return TUTTI_OK;
}

static inline tutti_status check_buffer(const char *name, const void *buffer, size_t nbytes,
                                        tutti_type type)
{
    if (nbytes > 0 && !buffer)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%s is NULL", name);
    if (nbytes > 0 && ((uintptr_t)buffer & (tutti_type_bytes(type) - 1)))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%s is not aligned for %s", name,
                          tutti_type_name(type));
    return TUTTI_OK;
}

static tutti_status check_buffers(const tutti_collective *call, int rank, int size)
{
    const tutti_call_shape *shape = &tutti_call_shapes[call->kind];
    const size_t send_bytes = tutti_send_bytes(call, rank, size);
    const size_t recv_bytes = tutti_recv_bytes(call, rank, size);
    if (call->kind == TUTTI_CALL_BROADCAST)
        return check_buffer("data", call->recv, recv_bytes, call->type);
    TUTTI_TRY(check_buffer("send", call->send, send_bytes, call->type));
    TUTTI_TRY(check_buffer("recv", call->recv, recv_bytes, call->type));

    const uintptr_t send = (uintptr_t)call->send;
    const uintptr_t recv = (uintptr_t)call->recv;
    if (send_bytes == 0 || recv_bytes == 0 || send >= recv + recv_bytes ||
        recv >= send + send_bytes)
        return TUTTI_OK;
    if (shape->send == TUTTI_HOLDS_ALL_BLOCKS && shape->recv == TUTTI_HOLDS_ALL_BLOCKS)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT,
                          "send and recv overlap, and this call has no in-place form");
    const size_t own_start = tutti_block_start(&call->blocks, rank);
    if (send + (shape->send == TUTTI_HOLDS_ALL_BLOCKS ? own_start : 0) ==
        recv + (shape->recv == TUTTI_HOLDS_ALL_BLOCKS ? own_start : 0))
        return TUTTI_OK;
    return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "send and recv overlap; to work in place, %s",
                      shape->send == shape->recv
                          ? "pass the same pointer for both"
                          : "pass this rank's own block of the large buffer");
}

static tutti_status describe_collective(const tutti_comm *comm, const tutti_block_counts *given,
                                        tutti_collective *call)
{
    const tutti_backend *backend = comm->session->backend;
    const int rank = comm->group->rank;
    const int size = comm->group->size;
    TUTTI_TRY(check_choices(call, size));
    TUTTI_TRY(lay_out_blocks(comm, given, rank, size, call));
    TUTTI_TRY(check_buffers(call, rank, size));
    return backend->check ? backend->check(comm->group, call) : TUTTI_OK;
}

tutti_status tutti_comm_refuse_call(tutti_comm *comm, const char *name, tutti_status status)
{
    if (!comm->queue || !tutti_queue_defer_refusal(comm->queue))
        tutti_history_skip(&comm->group->history);
    return TUTTI_FAIL(status, "%s: %s", name, tutti_last_error());
}

/* Once this process has selected a GPU, any buffer may lie on one. */
static inline bool buffers_may_be_on_gpus(void)
{
    return atomic_load_explicit(&tutti_driver_is_ready, memory_order_acquire);
}

tutti_status tutti_comm_prepare_call(tutti_comm *comm, tutti_collective *call,
                                     const tutti_block_counts *given, tutti_placement *placement)
{
    *placement = (tutti_placement){0};
    TUTTI_TRY(describe_collective(comm, given, call));
    if (!buffers_may_be_on_gpus())
        return TUTTI_OK;
    tutti_comm_adopt_device(comm);
    return tutti_stage_locate(&comm->stage, comm->group, call, placement);
}

tutti_status tutti_comm_give_up_call(tutti_comm *comm, const char *name, tutti_status status)
{
    if (tutti_status_is_refusal(status))
        return tutti_comm_refuse_call(comm, name, status);
    return tutti_session_raise_fault(comm->session, status) == TUTTI_OK
               ? status
               : tutti_comm_check(comm, name);
}

tutti_status tutti_comm_run_call(tutti_comm *comm, const tutti_collective *call,
                                 const tutti_placement *placement)
{
    const char *name = tutti_call_shapes[call->kind].name;
    tutti_group *group = comm->group;
    if (tutti_session_failure(comm->session) != TUTTI_OK)
        return tutti_comm_report(comm, name, group->history.current.number + 1);
    tutti_history_enter(&group->history, tutti_sign(call, group->size));
    return tutti_comm_conclude_call(comm, name,
                                    tutti_stage_run(&comm->stage, group, call, placement));
}

__attribute__((noinline)) static tutti_status
make_call_with_gpus(tutti_comm *comm, tutti_collective *call, const tutti_block_counts *given)
{
    const char *name = tutti_call_shapes[call->kind].name;
    tutti_placement placement;
    const tutti_status status = tutti_comm_prepare_call(comm, call, given, &placement);
    return status == TUTTI_OK ? tutti_comm_run_call(comm, call, &placement)
                              : tutti_comm_give_up_call(comm, name, status);
}

static tutti_status make_call(tutti_comm *comm, tutti_collective *call,
                              const tutti_block_counts *given)
{
    const char *name = tutti_call_shapes[call->kind].name;
    TUTTI_TRY(tutti_comm_check(comm, name));
    if (buffers_may_be_on_gpus())
        return make_call_with_gpus(comm, call, given);
    const tutti_status status = describe_collective(comm, given, call);
    if (status != TUTTI_OK)
        return tutti_comm_refuse_call(comm, name, status);
    tutti_group *group = comm->group;
    tutti_history_enter(&group->history, tutti_sign(call, group->size));
    return tutti_comm_conclude_call(comm, name, comm->session->backend->run(group, call));
}

tutti_status tutti_comm_lay_out_call(tutti_comm *comm, tutti_collective *call,
                                     const tutti_block_counts *given)
{
    TUTTI_TRY(check_choices(call, comm->group->size));
    return lay_out_blocks(comm, given, comm->group->rank, comm->group->size, call);
}

tutti_status tutti_comm_make_call(tutti_comm *comm, tutti_collective *call,
                                  const tutti_block_counts *given)
{
    return make_call(comm, call, given);
}

tutti_status tutti_allreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type, tutti_op op)
{
    return make_call(
        comm,
        &(tutti_collective){
            .kind = TUTTI_CALL_ALLREDUCE, .send = send, .recv = recv, .type = type, .op = op},
        &(tutti_block_counts){.count = count});
}

tutti_status tutti_reduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                          tutti_type type, tutti_op op, int root)
{
    return make_call(comm,
                     &(tutti_collective){.kind = TUTTI_CALL_REDUCE,
                                         .send = send,
                                         .recv = recv,
                                         .type = type,
                                         .op = op,
                                         .root = root},
                     &(tutti_block_counts){.count = count});
}

tutti_status tutti_reduce_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                                  tutti_type type, tutti_op op)
{
    return make_call(
        comm,
        &(tutti_collective){
            .kind = TUTTI_CALL_REDUCE_SCATTER, .send = send, .recv = recv, .type = type, .op = op},
        &(tutti_block_counts){.count = count});
}

tutti_status tutti_reduce_scatterv(tutti_comm *comm, const void *send, void *recv,
                                   const size_t *counts, tutti_type type, tutti_op op)
{
    return make_call(
        comm,
        &(tutti_collective){
            .kind = TUTTI_CALL_REDUCE_SCATTERV, .send = send, .recv = recv, .type = type, .op = op},
        &(tutti_block_counts){.counts = counts});
}

tutti_status tutti_broadcast(tutti_comm *comm, void *data, size_t count, tutti_type type, int root)
{
    return make_call(
        comm,
        &(tutti_collective){
            .kind = TUTTI_CALL_BROADCAST, .send = data, .recv = data, .type = type, .root = root},
        &(tutti_block_counts){.count = count});
}

tutti_status tutti_allgather(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type)
{
    return make_call(
        comm,
        &(tutti_collective){.kind = TUTTI_CALL_ALLGATHER, .send = send, .recv = recv, .type = type},
        &(tutti_block_counts){.count = count});
}

tutti_status tutti_allgatherv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                              tutti_type type)
{
    return make_call(comm,
                     &(tutti_collective){
                         .kind = TUTTI_CALL_ALLGATHERV, .send = send, .recv = recv, .type = type},
                     &(tutti_block_counts){.counts = counts});
}

tutti_status tutti_gather(tutti_comm *comm, const void *send, void *recv, size_t count,
                          tutti_type type, int root)
{
    return make_call(
        comm,
        &(tutti_collective){
            .kind = TUTTI_CALL_GATHER, .send = send, .recv = recv, .type = type, .root = root},
        &(tutti_block_counts){.count = count});
}

tutti_status tutti_gatherv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                           tutti_type type, int root)
{
    return make_call(
        comm,
        &(tutti_collective){
            .kind = TUTTI_CALL_GATHERV, .send = send, .recv = recv, .type = type, .root = root},
        &(tutti_block_counts){.counts = counts});
}

tutti_status tutti_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                           tutti_type type, int root)
{
    return make_call(
        comm,
        &(tutti_collective){
            .kind = TUTTI_CALL_SCATTER, .send = send, .recv = recv, .type = type, .root = root},
        &(tutti_block_counts){.count = count});
}

tutti_status tutti_scatterv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                            tutti_type type, int root)
{
    return make_call(
        comm,
        &(tutti_collective){
            .kind = TUTTI_CALL_SCATTERV, .send = send, .recv = recv, .type = type, .root = root},
        &(tutti_block_counts){.counts = counts});
}

tutti_status tutti_alltoall(tutti_comm *comm, const void *send, void *recv, size_t count,
                            tutti_type type)
{
    return make_call(
        comm,
        &(tutti_collective){.kind = TUTTI_CALL_ALLTOALL, .send = send, .recv = recv, .type = type},
        &(tutti_block_counts){.count = count});
}

tutti_status tutti_alltoallv(tutti_comm *comm, const void *send, const size_t *send_counts,
                             void *recv, const size_t *recv_counts, tutti_type type)
{
    return make_call(
        comm,
        &(tutti_collective){.kind = TUTTI_CALL_ALLTOALLV, .send = send, .recv = recv, .type = type},
        &(tutti_block_counts){.counts = send_counts, .recv_counts = recv_counts});
}

tutti_status tutti_barrier(tutti_comm *comm)
{
    return make_call(comm, &(tutti_collective){.kind = TUTTI_CALL_BARRIER},
                     &(tutti_block_counts){0});
}
