/* Combines and forwards chunks as they arrive, and returns credit for them. */
#include "federated/server/exchange.h"

#include "reduce/reduce.h"

#include <stdlib.h>

enum { ALL_WINDOWS_BYTES = 64 << 20, EVERYONE = -1 };

struct tutti_arrival {
    tutti_arrival *next;
    uint64_t number;
    int peer;
    size_t offset, nbytes;
    tutti_packet *data;
};

tutti_status tutti_exchange_open(tutti_job *job)
{
    const size_t size = (size_t)job->size;
    tutti_exchange *exchange = job->state =
        calloc(1, sizeof *exchange + (size + 1) * sizeof(size_t));
    if (!exchange || !(exchange->partials = malloc(size * sizeof(uint8_t *))))
        return TUTTI_OUT_OF_MEMORY();
    exchange->chunk_bytes = TUTTI_LARGEST_CHUNK_BYTES;
    for (int rank = 0; rank < job->size; rank++) {
        tutti_delegate *delegate = tutti_delegate_at(job, rank);
        delegate->window_bytes = tutti_min_size(delegate->window_bytes, ALL_WINDOWS_BYTES / size);
        while (2 * exchange->chunk_bytes > delegate->window_bytes)
            exchange->chunk_bytes /= 2;
    }
    return TUTTI_OK;
}

static void discard_oldest_arrival(tutti_contribution *input)
{
    tutti_arrival *arrival = input->oldest;
    if (arrival->number == input->record.number)
        input->dealt_with += arrival->nbytes;
    input->oldest = arrival->next;
    tutti_packet_release(arrival->data);
    free(arrival);
}

void tutti_exchange_close(tutti_job *job)
{
    tutti_exchange *exchange = job->state;
    for (int i = 0; i < job->present; i++)
        while (tutti_delegate_at(job, i)->input.oldest)
            discard_oldest_arrival(&tutti_delegate_at(job, i)->input);
    if (exchange)
        free(exchange->partials);
    free(exchange);
}

/* Credit waits while any party has over a window's worth unacknowledged, or the outboxes would grow
 * without bound. A party that can send the rest of its input needs none. */
static void return_credit(tutti_job *job)
{
    tutti_exchange *exchange = job->state;
    exchange->credit_is_held = false;
    for (int rank = 0; rank < job->size; rank++)
        exchange->credit_is_held |= tutti_delegate_at(job, rank)->line.outbox.nbytes >
                                    tutti_delegate_at(job, rank)->window_bytes / 2 * 3;
    for (int rank = 0; rank < job->size && !exchange->credit_is_held; rank++) {
        tutti_delegate *delegate = tutti_delegate_at(job, rank);
        tutti_contribution *input = &delegate->input;
        if (input->dealt_with - input->credited < tutti_window_step(delegate->window_bytes) ||
            input->upload.total <=
                input->credited + tutti_min_size(delegate->window_bytes, TUTTI_LEAST_PACE_BYTES))
            continue;
        Tutti__V1__Credit credit = TUTTI__V1__CREDIT__INIT;
        credit.number = input->record.number;
        credit.total_bytes = input->credited = input->dealt_with;
        tutti_delegate_post(delegate, TUTTI_AGGREGATOR_NOTE(CREDIT, credit, &credit));
    }
}

void tutti_exchange_resume(tutti_job *job)
{
    if (job->running && ((const tutti_exchange *)job->state)->credit_is_held)
        return_credit(job);
}

/* To the rank `to`, or to EVERYONE but `except`. `data` is a chunk packet, or NULL if there was no
 * memory for one. */
static void deliver_chunk(const tutti_job *job, int to, int except, int source, size_t offset,
                          tutti_packet *data)
{
    const tutti_exchange *exchange = job->state;
    Tutti__V1__Chunk chunk = TUTTI__V1__CHUNK__INIT;
    chunk.number = exchange->record.number;
    chunk.hash = exchange->record.hash;
    chunk.peer = (uint32_t)source;
    chunk.offset = offset;
    if (data)
        tutti_wrap_chunk(data, &chunk);
    for (int rank = to == EVERYONE ? 0 : to; rank < (to == EVERYONE ? job->size : to + 1); rank++)
        if (rank != except)
            tutti_delegate_share(tutti_delegate_at(job, rank), data);
}

static const tutti_arrival *arrival_for_current_call(const tutti_job *job, int rank)
{
    const tutti_arrival *arrival = tutti_delegate_at(job, rank)->input.oldest;
    return arrival && arrival->number == ((const tutti_exchange *)job->state)->record.number
               ? arrival
               : NULL;
}

static void forward_arrivals(const tutti_job *job, int source)
{
    const tutti_collective *call = &((const tutti_exchange *)job->state)->call;
    const tutti_call_shape *shape = &tutti_call_shapes[call->kind];
    for (const tutti_arrival *arrival; (arrival = arrival_for_current_call(job, source));) {
        int to = shape->only_root_receives ? call->root : EVERYONE;
        if (tutti_sends_block_per_peer(shape))
            to = arrival->peer;
        deliver_chunk(job, to, source, source, arrival->offset, arrival->data);
        discard_oldest_arrival(&tutti_delegate_at(job, source)->input);
    }
}

/* Combines every party's oldest chunk into rank 0's. */
static void combine_oldest_arrivals(const tutti_job *job, size_t nbytes)
{
    const tutti_exchange *exchange = job->state;
    const tutti_kernel kernel =
        tutti_best_kernels()->combine[exchange->call.type][exchange->call.op];
    uint8_t **partials = exchange->partials;
    for (int rank = 0; rank < job->size; rank++)
        partials[rank] = tutti_delegate_at(job, rank)->input.oldest->data->bytes;
    tutti_combine_in_order(kernel, partials, job->size, nbytes);
    tutti_finish_reduction(exchange->call.type, exchange->call.op, partials[0], nbytes, job->size);
}

static void deliver_result(const tutti_job *job, const tutti_arrival *result)
{
    const tutti_collective *call = &((const tutti_exchange *)job->state)->call;
    const tutti_call_shape *shape = &tutti_call_shapes[call->kind];
    if (shape->send == TUTTI_HOLDS_OWN_BLOCK) {
        deliver_chunk(job, shape->only_root_receives ? call->root : EVERYONE, TUTTI_NO_RANK, 0,
                      result->offset, result->data);
        return;
    }
    for (int rank = 0; rank < job->size; rank++) {
        const tutti_range block = {tutti_block_start(&call->blocks, rank),
                                   tutti_block_start(&call->blocks, rank + 1)};
        const tutti_range part =
            tutti_overlap(block, (tutti_range){result->offset, result->offset + result->nbytes});
        if (tutti_range_bytes(part) == 0)
            continue;
        tutti_packet *share = tutti_chunk_packet_new(tutti_range_bytes(part));
        if (share)
            tutti_copy(share->bytes, result->data->bytes + (part.start - result->offset),
                       share->nbytes);
        deliver_chunk(job, rank, TUTTI_NO_RANK, 0, part.start - block.start, share);
        tutti_packet_release(share);
    }
}

static void reduce_complete_chunks(const tutti_job *job)
{
    for (;;) {
        for (int rank = 0; rank < job->size; rank++)
            if (!arrival_for_current_call(job, rank))
                return;
        const tutti_arrival *result = arrival_for_current_call(job, 0);
        combine_oldest_arrivals(job, result->nbytes);
        deliver_result(job, result);
        for (int rank = 0; rank < job->size; rank++)
            discard_oldest_arrival(&tutti_delegate_at(job, rank)->input);
    }
}

static void deal_with_arrivals(tutti_job *job, int first_source, int last_source)
{
    if (tutti_call_shapes[((const tutti_exchange *)job->state)->call.kind].reduces)
        reduce_complete_chunks(job);
    else
        for (int source = first_source; source <= last_source; source++)
            forward_arrivals(job, source);
    return_credit(job);
}

void tutti_exchange_begin_call(tutti_job *job)
{
    tutti_exchange *exchange = job->state;
    const tutti_contribution *first = &tutti_delegate_at(job, 0)->input;
    exchange->record = first->record;
    /* Rank 0 may announce its next call while this one still needs the layout. */
    exchange->call = first->call;
    if (first->call.blocks.starts)
        exchange->call.blocks.starts =
            memcpy(exchange->starts, first->starts, ((size_t)job->size + 1) * sizeof(size_t));
    exchange->call.recv_blocks = exchange->call.blocks;

    Tutti__V1__Agreed agreed = TUTTI__V1__AGREED__INIT;
    agreed.number = exchange->record.number;
    size_t input_bytes = 0;
    for (int rank = 0; rank < job->size; rank++) {
        tutti_delegate *delegate = tutti_delegate_at(job, rank);
        delegate->input.pending = false;
        input_bytes += delegate->input.upload.total;
        if (tutti_due_bytes(&delegate->input.call, rank, job->size) == 0)
            tutti_delegate_post(delegate, TUTTI_AGGREGATOR_NOTE(AGREED, agreed, &agreed));
    }
    tutti_minute_call(&tutti_delegate_at(job, 0)->forum->venue->minutes, job->name,
                      &exchange->record, input_bytes);
    deal_with_arrivals(job, 0, job->size - 1);
}

tutti_status tutti_exchange_take_chunk(tutti_delegate *delegate, const Tutti__V1__Chunk *chunk,
                                       const tutti_message *data)
{
    tutti_contribution *input = &delegate->input;
    tutti_upload *upload = &input->upload;
    if (upload->nbytes == 0 || chunk->number != input->record.number ||
        chunk->hash != input->record.hash || chunk->peer != (uint32_t)upload->peer ||
        chunk->offset != upload->offset || tutti_message_bytes(data) != upload->nbytes)
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it sent a chunk that was not due");
    if (upload->sent + upload->nbytes > input->credited + delegate->window_bytes)
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it sent more than its window");
    tutti_arrival *arrival = malloc(sizeof *arrival);
    tutti_packet *packet = arrival ? tutti_chunk_packet_new(upload->nbytes) : NULL;
    if (!packet) {
        free(arrival);
        return TUTTI_OUT_OF_MEMORY();
    }
    tutti_message_copy(data, packet->bytes);
    *arrival =
        (tutti_arrival){NULL, chunk->number, upload->peer, upload->offset, upload->nbytes, packet};
    *(input->oldest ? &input->newest->next : &input->oldest) = arrival;
    input->newest = arrival;
    tutti_upload_advance(upload);
    if (!input->pending)
        deal_with_arrivals(delegate->member.job, delegate->member.rank, delegate->member.rank);
    return TUTTI_OK;
}
