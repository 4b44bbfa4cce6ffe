/* Allgather, straight into the caller's buffer.
 * Cost:   both send (P-1)/P of n. Doubling (Bruck's pattern, without its rotation) takes log2(P)
 *         steps. The ring takes P-1, but enters each host once, however many ranks it has.
 * Memory: none. */
#include "socket/algorithms/algorithms.h"

static int slot_of(const tutti_spread *spread, int rank)
{
    return spread->plan ? spread->plan->slot_of_rank[rank] : rank;
}

static int owner_of(const tutti_team *team, const tutti_spread *spread, int slot)
{
    return spread->plan ? spread->plan->rank_of_slot[tutti_wrap(team, slot)]
                        : tutti_wrap(team, slot);
}

/* `slots` slots from `first` on: two messages where they wrap round the end. */
static int add_slot_legs(const tutti_team *team, const tutti_spread *spread, tutti_leg_kind kind,
                         int peer, int first, int slots, tutti_leg *legs)
{
    int count = 0;
    for (; slots > 0; first = 0) {
        const int last = first + slots < team->size ? first + slots : team->size;
        const size_t start = tutti_block_start(&spread->slots, first);
        const size_t nbytes = tutti_block_start(&spread->slots, last) - start;
        legs[count++] = kind == TUTTI_LEG_SEND
                            ? tutti_sending(peer, spread->buffer + start, nbytes)
                            : tutti_receiving(peer, spread->buffer + start, nbytes);
        slots -= last - first;
    }
    return count;
}

tutti_status tutti_spread_by_doubling(tutti_team *team, const tutti_spread *spread, int held)
{
    const int own = slot_of(spread, team->rank);
    for (; held < team->size; held *= 2) {
        const int slots = 2 * held <= team->size ? held : team->size - held;
        tutti_leg legs[4];
        int count = add_slot_legs(team, spread, TUTTI_LEG_SEND, owner_of(team, spread, own - held),
                                  own, slots, legs);
        count += add_slot_legs(team, spread, TUTTI_LEG_RECEIVE, owner_of(team, spread, own + held),
                               tutti_wrap(team, own + held), slots, legs + count);
        TUTTI_TRY(tutti_transfer(team->mesh, legs, count));
    }
    return TUTTI_OK;
}

tutti_status tutti_spread_by_ring(tutti_team *team, const tutti_spread *spread, int held)
{
    for (; held < team->size; held++) {
        tutti_leg legs[2];
        add_slot_legs(team, spread, TUTTI_LEG_SEND, tutti_ring_neighbour(team, 1),
                      slot_of(spread, tutti_ring_neighbour(team, 1 - held)), 1, &legs[0]);
        add_slot_legs(team, spread, TUTTI_LEG_RECEIVE, tutti_ring_neighbour(team, -1),
                      slot_of(spread, tutti_ring_neighbour(team, -held)), 1, &legs[1]);
        TUTTI_TRY(tutti_transfer(team->mesh, legs, 2));
    }
    return TUTTI_OK;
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
    return tutti_spread_by_doubling(team, &(tutti_spread){call->recv, call->blocks, NULL}, 2);
}

tutti_status tutti_allgather_by_ring(tutti_team *team, const tutti_collective *call)
{
    TUTTI_TRY(
        swap_own_block(team, call, tutti_ring_neighbour(team, 1), tutti_ring_neighbour(team, -1)));
    return tutti_spread_by_ring(team, &(tutti_spread){call->recv, call->blocks, NULL}, 2);
}
