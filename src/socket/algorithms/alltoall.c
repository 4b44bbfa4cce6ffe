/* All-to-all by pairs: in step s, a rank swaps blocks with the rank whose number adds up to s with
 * its own. Small blocks go several steps at a time.
 * Cost:   P-1 messages of one block each, and a link to every rank.
 * Memory: none. */
#include "socket/algorithms/algorithms.h"

enum { MOST_PAIRS_AT_ONCE = 8 };

tutti_status tutti_alltoall_by_pairs(tutti_team *team, const tutti_collective *call)
{
    tutti_leg legs[2 * MOST_PAIRS_AT_ONCE + 1];
    const size_t own_bytes = tutti_block_bytes(&call->blocks, team->rank);
    bool own_is_copied = own_bytes == 0;
    for (int step = 0; step < team->size;) {
        int count = 0;
        for (size_t nbytes = 0;
             step < team->size && count < 2 * MOST_PAIRS_AT_ONCE && nbytes < TUTTI_CHUNK_BYTES;
             step++) {
            const int peer = tutti_wrap(team, step - team->rank);
            if (peer == team->rank)
                continue;
            legs[count++] = tutti_sending(
                peer, tutti_offset(call->send, tutti_block_start(&call->blocks, peer)),
                tutti_block_bytes(&call->blocks, peer));
            legs[count++] = tutti_receiving(
                peer, tutti_offset(call->recv, tutti_block_start(&call->recv_blocks, peer)),
                tutti_block_bytes(&call->recv_blocks, peer));
            nbytes += tutti_block_bytes(&call->blocks, peer);
        }
        if (!own_is_copied)
            legs[count++] = tutti_copying(
                call->send + tutti_block_start(&call->blocks, team->rank),
                call->recv + tutti_block_start(&call->recv_blocks, team->rank), own_bytes);
        own_is_copied = true;
        TUTTI_TRY(tutti_transfer(team->mesh, legs, count));
    }
    return TUTTI_OK;
}
