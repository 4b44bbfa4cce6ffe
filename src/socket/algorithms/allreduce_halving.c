/* Allreduce as a reduce-scatter by halving (plan.h), then an allgather, segment by segment so that
 * the second phase finds its data in cache.
 * Cost:   each phase sends (P-1)/P of n, for any P. Halving takes log2(P) steps, and so does
 *         doubling. The ring takes P-1 steps, but enters each host once.
 * Memory: none. */
#include "socket/algorithms/algorithms.h"

static void cut_into_slots(const tutti_team *team, size_t nbytes, size_t element_bytes)
{
    const size_t each = nbytes / element_bytes / (size_t)team->size;
    const size_t spare = nbytes / element_bytes % (size_t)team->size;
    for (size_t slot = 0; slot <= (size_t)team->size; slot++)
        team->starts[slot] = (slot * each + tutti_min_size(slot, spare)) * element_bytes;
}

static tutti_status halve_then_gather(tutti_team *team, const tutti_collective *call, bool by_ring)
{
    const size_t nbytes = call->blocks.nbytes;
    const size_t segment_bytes = team->share_bytes * (size_t)team->size;
    const tutti_layout layout = {.starts = team->starts};
    const int own = team->plan.slot_of_rank[team->rank];
    for (size_t at = 0; at < nbytes; at += segment_bytes) {
        const tutti_slots slots = {call->send + at, call->recv + at, team->starts,
                                   tutti_type_bytes(call->type)};
        cut_into_slots(team, tutti_min_size(nbytes - at, segment_bytes), slots.element_bytes);
        TUTTI_TRY(tutti_plan_halve(&team->plan, team->mesh, slots));
        TUTTI_TRY(tutti_mesh_finish_reduction(team->mesh, call, slots.work + team->starts[own],
                                              tutti_block_bytes(&layout, own)));
        const tutti_spread spread = {slots.work, layout, &team->plan};
        if (by_ring)
            TUTTI_TRY(tutti_spread_by_ring(team, &spread, 1));
        else if (team->size & (team->size - 1))
            TUTTI_TRY(tutti_spread_by_doubling(team, &spread, 1));
        else /* the same partners again, with the largest steps inside a host */
            TUTTI_TRY(tutti_plan_double(&team->plan, team->mesh, slots));
    }
    return TUTTI_OK;
}

tutti_status tutti_allreduce_by_halving_doubling(tutti_team *team, const tutti_collective *call)
{
    return halve_then_gather(team, call, false);
}

tutti_status tutti_allreduce_by_halving_ring(tutti_team *team, const tutti_collective *call)
{
    return halve_then_gather(team, call, true);
}
