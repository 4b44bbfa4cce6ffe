/* Broadcast down a tree, in which a rank passes bytes on as they arrive.
 * Cost:   the binomial tree is log2(P) deep, and its root sends n as many times: for small
 *         messages. The chain is P-1 deep, but no rank sends n twice and each host receives it
 * once. Memory: none. */
#include "socket/algorithms/algorithms.h"

tutti_status tutti_broadcast_by_binomial_tree(tutti_team *team, const tutti_collective *call)
{
    const int distance = tutti_wrap(team, team->rank - call->root);
    const int span = tutti_binomial_span(distance, team->size);
    const size_t nbytes = call->blocks.nbytes;
    tutti_leg legs[TUTTI_MOST_TREE_LEGS];
    int count = 0;
    if (distance > 0)
        legs[count++] = tutti_receiving(tutti_wrap(team, team->rank - span), call->recv, nbytes);
    for (int step = span / 2; step > 0; step /= 2)
        if (distance + step < team->size)
            legs[count++] = tutti_behind(
                distance > 0 ? legs : NULL,
                tutti_sending(tutti_wrap(team, team->rank + step), call->recv, nbytes));
    return tutti_transfer(team->mesh, legs, count);
}

tutti_status tutti_broadcast_by_chain(tutti_team *team, const tutti_collective *call)
{
    const int next = tutti_ring_neighbour(team, 1);
    const tutti_leg send = tutti_sending(next, call->recv, call->blocks.nbytes);
    if (team->rank == call->root)
        return tutti_transfer_one(team->mesh, send);
    tutti_leg legs[] = {
        tutti_receiving(tutti_ring_neighbour(team, -1), call->recv, call->blocks.nbytes),
        tutti_behind(legs, send)};
    return tutti_transfer(team->mesh, legs, next == call->root ? 1 : 2);
}
