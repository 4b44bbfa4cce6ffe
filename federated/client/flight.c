/* One collective at a party: its chunks go up as the window allows, and results land in place. */
#include "federated/client/party.h"

#include "base/staging.h"
#include "reduce/reduce.h"

/* False if the caller's device failed, which ends the job. */
static bool device_obeyed(tutti_party *party, tutti_status status)
{
    if (status != TUTTI_OK) {
        party->flight.call = NULL;
        tutti_watch_fault(&party->watch, status);
    }
    return status == TUTTI_OK;
}

static void list_counts(const tutti_layout *layout, int size, tutti_type type, uint64_t *counts)
{
    for (int rank = 0; rank < size; rank++)
        counts[rank] = tutti_block_bytes(layout, rank) / tutti_type_bytes(type);
}

static void announce_call(tutti_party *party, const tutti_collective *call, int size)
{
    Tutti__V1__Record record = tutti_record_to_wire(&party->flight.record);
    Tutti__V1__Call note = TUTTI__V1__CALL__INIT;
    note.record = &record;
    if (call->blocks.starts) {
        note.n_counts = (size_t)size;
        note.counts = party->counts;
        list_counts(&call->blocks, size, call->type, note.counts);
    }
    if (call->kind == TUTTI_CALL_ALLTOALLV) {
        note.n_recv_counts = (size_t)size;
        note.recv_counts = party->counts + size;
        list_counts(&call->recv_blocks, size, call->type, note.recv_counts);
    }
    tutti_post_note(&party->line.outbox, TUTTI_PARTY_NOTE(CALL, call, &note));
}

static void post_next_chunk(tutti_party *party)
{
    tutti_flight *flight = &party->flight;
    Tutti__V1__Chunk chunk = TUTTI__V1__CHUNK__INIT;
    chunk.number = flight->record.number;
    chunk.hash = flight->record.hash;
    chunk.peer = (uint32_t)flight->upload.peer;
    chunk.offset = flight->upload.offset;
    tutti_packet *packet = tutti_chunk_packet_new(flight->upload.nbytes);
    if (packet) {
        tutti_staging *staging = flight->call->staging;
        const uint8_t *from = flight->call->send + tutti_upload_position(&flight->upload);
        if (!staging) {
            tutti_copy(packet->bytes, from, packet->nbytes);
        } else if (!device_obeyed(
                       party, tutti_staged_copy(staging, packet->bytes, from, packet->nbytes))) {
            tutti_packet_release(packet);
            return;
        }
        tutti_wrap_chunk(packet, &chunk);
    }
    tutti_outbox_add(&party->line.outbox, packet);
    tutti_packet_release(packet);
    tutti_upload_advance(&flight->upload);
    tutti_history_note_progress(&party->session->history);
}

/* More in flight than the link holds would only fill memory and empty caches. */
static size_t pace_of_party(const tutti_party *party)
{
    const size_t bytes_per_us = 400;
    const size_t enough = (size_t)party->round_trip_ns / 1000 * bytes_per_us;
    return tutti_min_size(party->window_bytes, tutti_max_size(enough, TUTTI_LEAST_PACE_BYTES));
}

void tutti_party_fill_outbox(tutti_party *party)
{
    tutti_flight *flight = &party->flight;
    const tutti_upload *upload = &flight->upload;
    while (flight->call && upload->nbytes > 0 &&
           party->line.outbox.unwritten_bytes < party->chunk_bytes && !party->line.outbox.starved &&
           upload->sent + upload->nbytes <= flight->credit + pace_of_party(party))
        post_next_chunk(party);
    if (flight->call && flight->agreed && flight->due_bytes == 0 && upload->sent == upload->total &&
        !party->line.outbox.starved) {
        flight->call = NULL;
        atomic_store(&party->landed, true);
        tutti_bell_ring(party->session->caller_bell);
    }
}

void tutti_party_pump(tutti_party *party)
{
    tutti_party_fill_outbox(party);
    if (party->stream && party->answered)
        tutti_stream_write_line(party->stream, &party->line);
}

static bool concerns_flight(const tutti_flight *flight, uint64_t number)
{
    return flight->call && flight->record.number == number;
}

tutti_status tutti_party_take_chunk(tutti_party *party, const Tutti__V1__Chunk *chunk,
                                    const tutti_message *data)
{
    tutti_flight *flight = &party->flight;
    const size_t nbytes = tutti_message_bytes(data);
    const int size = party->session->size;
    if (!concerns_flight(flight, chunk->number) || chunk->hash != flight->record.hash ||
        chunk->peer >= (uint32_t)size)
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it sent data for a call that this party is not in");
    const tutti_range block =
        tutti_due_from(flight->call, party->session->rank, size, (int)chunk->peer);
    size_t *received = &party->received[chunk->peer];
    if (chunk->offset != *received || nbytes == 0 || nbytes > tutti_range_bytes(block) - *received)
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it sent data that this party is not due");
    const tutti_window to = {flight->call->recv + block.start + *received, nbytes};
    if (!device_obeyed(party, tutti_staged_fill(flight->call->staging, to, data->read, data->source,
                                                data->at)))
        return TUTTI_OK;
    *received += nbytes;
    flight->due_bytes -= nbytes;
    flight->agreed = true;
    tutti_history_note_progress(&party->session->history);
    return TUTTI_OK;
}

void tutti_party_take_credit(tutti_party *party, const Tutti__V1__Credit *credit)
{
    if (concerns_flight(&party->flight, credit->number))
        party->flight.credit = tutti_min_size(credit->total_bytes, party->flight.upload.sent);
}

void tutti_party_take_agreement(tutti_party *party, const Tutti__V1__Agreed *agreed)
{
    if (concerns_flight(&party->flight, agreed->number))
        party->flight.agreed = true;
}

void tutti_party_begin_flight(tutti_party *party, const tutti_collective *call)
{
    const int rank = party->session->rank;
    const int size = party->session->size;
    party->flight =
        (tutti_flight){.call = call,
                       .record = party->session->history.current,
                       .upload = tutti_upload_begin(call, rank, size, party->chunk_bytes),
                       .due_bytes = tutti_due_bytes(call, rank, size)};
    memset(party->received, 0, (size_t)size * sizeof *party->received);
    atomic_store(&party->landed, false);
    announce_call(party, call, size);
    tutti_party_pump(party);
}

static void set_flight(tutti_party *party, const tutti_collective *call)
{
    sigset_t before;
    tutti_block_signals(&before);
    pthread_mutex_lock(&party->lock);
    party->flight.call = NULL;
    if (call)
        tutti_party_begin_flight(party, call);
    pthread_mutex_unlock(&party->lock);
    tutti_restore_signals(&before);
}

static bool flight_has_landed(const void *party)
{
    return atomic_load(&((const tutti_party *)party)->landed);
}

tutti_status tutti_party_run(void *party, const tutti_collective *call)
{
    tutti_session *session = ((tutti_party *)party)->session;
    set_flight(party, call);
    tutti_status status = TUTTI_OK;
    if (!tutti_call_shapes[call->kind].reduces)
        status = tutti_copy_own_block(call, session->rank);
    if (status == TUTTI_OK)
        status = tutti_session_await(session, flight_has_landed, party);
    if (status != TUTTI_OK)
        set_flight(party, NULL);
    return status;
}
