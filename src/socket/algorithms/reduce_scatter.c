/* Reduce-scatter by halving (plan.h). Each round packs a slice of every block into its owner's
 * slot, as the caller's input must stay as it is. Two ranks need no packing.
 * Cost:   log2(P) steps a round. A rank sends all blocks but its own.
 * Memory: the scratch buffer, or n if that is less. */
#include "socket/algorithms/algorithms.h"

static tutti_status reduce_scatter_in_pair(tutti_team *team, const tutti_collective *call)
{
    const tutti_layout *blocks = &call->blocks;
    const int peer = 1 - team->rank;
    tutti_leg legs[] = {tutti_sending(peer, call->send + tutti_block_start(blocks, peer),
                                      tutti_block_bytes(blocks, peer)),
                        tutti_reducing(peer, call->send + tutti_block_start(blocks, team->rank),
                                       call->recv, tutti_block_bytes(blocks, team->rank))};
    return tutti_transfer(team->mesh, legs, 2);
}

static tutti_range slice_of_block(const tutti_collective *call, int rank, size_t round,
                                  size_t rounds)
{
    const size_t element_bytes = tutti_type_bytes(call->type);
    const size_t nbytes = tutti_block_bytes(&call->blocks, rank);
    const size_t slice_bytes = (nbytes / element_bytes + rounds - 1) / rounds * element_bytes;
    return (tutti_range){tutti_min_size(round * slice_bytes, nbytes),
                         tutti_min_size((round + 1) * slice_bytes, nbytes)};
}

static tutti_status pack_slices(const tutti_team *team, const tutti_collective *call, size_t round,
                                size_t rounds)
{
    const int *slot_of_rank = team->plan.slot_of_rank;
    team->starts[0] = 0;
    for (int rank = 0; rank < team->size; rank++)
        team->starts[slot_of_rank[rank] + 1] =
            tutti_range_bytes(slice_of_block(call, rank, round, rounds));
    for (int slot = 0; slot < team->size; slot++)
        team->starts[slot + 1] += team->starts[slot];
    for (int rank = 0; rank < team->size; rank++) {
        const tutti_range slice = slice_of_block(call, rank, round, rounds);
        TUTTI_TRY(tutti_mesh_copy(team->mesh, team->scratch + team->starts[slot_of_rank[rank]],
                                  call->send + tutti_block_start(&call->blocks, rank) + slice.start,
                                  tutti_range_bytes(slice)));
    }
    return TUTTI_OK;
}

static tutti_status reduce_scatter_in_rounds(tutti_team *team, const tutti_collective *call)
{
    const size_t round_bytes =
        tutti_min_size(team->share_bytes * (size_t)team->size, TUTTI_SCRATCH_BYTES);
    const size_t rounds =
        (tutti_block_start(&call->blocks, team->size) + round_bytes - 1) / round_bytes;
    const tutti_slots slots = {team->scratch, team->scratch, team->starts,
                               tutti_type_bytes(call->type)};
    for (size_t round = 0; round < rounds; round++) {
        const tutti_range own = slice_of_block(call, team->rank, round, rounds);
        TUTTI_TRY(pack_slices(team, call, round, rounds));
        TUTTI_TRY(tutti_plan_halve(&team->plan, team->mesh, slots));
        if (tutti_range_bytes(own) > 0)
            TUTTI_TRY(
                tutti_mesh_copy(team->mesh, call->recv + own.start,
                                team->scratch + team->starts[team->plan.slot_of_rank[team->rank]],
                                tutti_range_bytes(own)));
    }
    return TUTTI_OK;
}

tutti_status tutti_reduce_scatter_by_halving(tutti_team *team, const tutti_collective *call)
{
    TUTTI_TRY(team->size == 2 ? reduce_scatter_in_pair(team, call)
                              : reduce_scatter_in_rounds(team, call));
    return tutti_mesh_finish_reduction(team->mesh, call, call->recv,
                                       tutti_block_bytes(&call->blocks, team->rank));
}
