/* Barrier by dissemination: each step doubles the number of ranks that a rank has heard from.
 * Cost:   log2(P) steps of one empty message.
 * Memory: none. */
#include "socket/algorithms/algorithms.h"

tutti_status tutti_barrier_by_dissemination(tutti_team *team, const tutti_collective *call)
{
    (void)call;
    for (int distance = 1; distance < team->size; distance *= 2) {
        tutti_leg legs[] = {tutti_sending(tutti_wrap(team, team->rank + distance), NULL, 0),
                            tutti_receiving(tutti_wrap(team, team->rank - distance), NULL, 0)};
        TUTTI_TRY(tutti_transfer(team->mesh, legs, 2));
    }
    return TUTTI_OK;
}
