/* Allgather, straight into the caller's buffer.
 * Cost:   both send (P-1)/P of n. Doubling (Bruck's pattern, without its rotation) takes log2(P)
 *         steps. The ring takes P-1, but enters each host once, however many ranks it has.
 * Memory: none. */
#include "socket/algorithms/algorithms.h"

/* The blocks of `ranks` ranks from `first` on: two messages where they wrap round the end. */
static int add_block_legs(const tutti_team *team, const tutti_collective *call, tutti_leg_kind kind,
                          int peer, int first, int ranks, tutti_leg *legs)
{
    int count = 0;
    for (; ranks > 0; first = 0) {
        const int last = first + ranks < team->size ? first + ranks : team->size;
        const size_t start = tutti_block_start(&call->blocks, first);
        const size_t nbytes = tutti_block_start(&call->blocks, last) - start;
        legs[count++] = kind == TUTTI_LEG_SEND ? tutti_sending(peer, call->recv + start, nbytes)
                                               : tutti_receiving(peer, call->recv + start, nbytes);
        ranks -= last - first;
    }
    return count;
}

/* The first step sends from the input, and copies it into place while it is in cache. */
static tutti_status swap_own_block(tutti_team *team, const tutti_collective *call, int to, int from)
{
    const tutti_layout *blocks = &call->blocks;
    const size_t nbytes = tutti_block_bytes(blocks, team->rank);
    tutti_leg legs[] = {
        tutti_sending(to, call->send, nbytes),
        tutti_behind(
            legs,
            tutti_copying(call->send, call->recv + tutti_block_start(blocks, team->rank), nbytes)),
        tutti_receiving(from, call->recv + tutti_block_start(blocks, from),
                        tutti_block_bytes(blocks, from))};
    return tutti_transfer(team->mesh, legs, 3);
}

tutti_status tutti_allgather_by_doubling(tutti_team *team, const tutti_collective *call)
{
    TUTTI_TRY(swap_own_block(team, call, tutti_wrap(team, team->rank - 1),
                             tutti_wrap(team, team->rank + 1)));
    for (int held = 2; held < team->size; held *= 2) {
        const int ranks = 2 * held <= team->size ? held : team->size - held;
        const int from = tutti_wrap(team, team->rank + held);
        tutti_leg legs[4];
        int count = add_block_legs(team, call, TUTTI_LEG_SEND, tutti_wrap(team, team->rank - held),
                                   team->rank, ranks, legs);
        count += add_block_legs(team, call, TUTTI_LEG_RECEIVE, from, from, ranks, legs + count);
        TUTTI_TRY(tutti_transfer(team->mesh, legs, count));
    }
    return TUTTI_OK;
}

static tutti_status continue_round_ring(tutti_team *team, uint8_t *buffer,
                                        const tutti_layout *blocks, const int *slot_of_rank,
                                        int step)
{
    for (; step < team->size - 1; step++) {
        int sent = tutti_ring_neighbour(team, -step);
        int received = tutti_ring_neighbour(team, -step - 1);
        if (slot_of_rank) {
            sent = slot_of_rank[sent];
            received = slot_of_rank[received];
        }
        tutti_leg legs[] = {tutti_sending(tutti_ring_neighbour(team, 1),
                                          buffer + tutti_block_start(blocks, sent),
                                          tutti_block_bytes(blocks, sent)),
                            tutti_receiving(tutti_ring_neighbour(team, -1),
                                            buffer + tutti_block_start(blocks, received),
                                            tutti_block_bytes(blocks, received))};
        TUTTI_TRY(tutti_transfer(team->mesh, legs, 2));
    }
    return TUTTI_OK;
}

tutti_status tutti_pass_round_ring(tutti_team *team, uint8_t *buffer, const tutti_layout *blocks,
                                   const int *slot_of_rank)
{
    return continue_round_ring(team, buffer, blocks, slot_of_rank, 0);
}

tutti_status tutti_allgather_by_ring(tutti_team *team, const tutti_collective *call)
{
    TUTTI_TRY(
        swap_own_block(team, call, tutti_ring_neighbour(team, 1), tutti_ring_neighbour(team, -1)));
    return continue_round_ring(team, call->recv, &call->blocks, NULL, 1);
}
