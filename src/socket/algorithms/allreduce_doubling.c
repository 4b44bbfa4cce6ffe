/* Allreduce by recursive doubling: leaves at distance 1, 2, 4 ... swap and combine all that they
 * have. The second rank of a pair hands its data to the first, and gets the result from it.
 * Cost:   log2(P) steps of n bytes, and two more if P is no power of two: for small messages. With
 *         two ranks it also sends the least possible.
 * Memory: none. */
#include "socket/algorithms/algorithms.h"

#include "reduce/order.h"

tutti_status tutti_allreduce_by_doubling(tutti_team *team, const tutti_collective *call)
{
    const tutti_order order = tutti_order_of(team->size);
    const int twin = tutti_twin_of_rank(order, team->rank);
    const int leaf = tutti_leaf_of_rank(order, team->rank);
    const size_t nbytes = call->blocks.nbytes;
    const uint8_t *partial = call->send;
    if (twin >= 0 && twin < team->rank) {
        TUTTI_TRY(tutti_transfer_one(team->mesh, tutti_sending(twin, partial, nbytes)));
        return tutti_transfer_one(team->mesh, tutti_receiving(twin, call->recv, nbytes));
    }
    if (twin >= 0) {
        TUTTI_TRY(
            tutti_transfer_one(team->mesh, tutti_reducing(twin, partial, call->recv, nbytes)));
        partial = call->recv;
    }
    for (int distance = 1; distance < order.leaves; distance *= 2) {
        const int peer = tutti_first_rank_of_leaf(order, leaf ^ distance);
        TUTTI_TRY(tutti_swap_and_reduce(team->mesh, peer, partial, call->recv, nbytes));
        partial = call->recv;
    }
    TUTTI_TRY(tutti_mesh_finish_reduction(team->mesh, call, call->recv, nbytes));
    return twin < 0 ? TUTTI_OK
                    : tutti_transfer_one(team->mesh, tutti_sending(twin, call->recv, nbytes));
}
