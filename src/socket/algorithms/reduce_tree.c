/* Reduce by climbing the order's own tree. Where two subtrees meet, the one without the root sends
 * its partial result to the other. Chunks climb one behind another.
 * Cost:   log2(P) steps. Every rank but the root sends n, and the root receives n on each level.
 * Memory: one chunk, on ranks that combine for others. */
#include "socket/algorithms/algorithms.h"

#include "reduce/order.h"

typedef struct {
    int children[TUTTI_MOST_TREE_LEGS];
    int count;
    int parent; /* TUTTI_NO_RANK at the root */
} tree_kin;

static int speaker_of_leaf(tutti_order order, int leaf, int root)
{
    return leaf == tutti_leaf_of_rank(order, root) ? root : tutti_first_rank_of_leaf(order, leaf);
}

static void find_tree_kin(const tutti_team *team, int root, tree_kin *kin)
{
    const tutti_order order = tutti_order_of(team->size);
    const int leaf = tutti_leaf_of_rank(order, team->rank);
    const int twin = tutti_twin_of_rank(order, team->rank);
    kin->count = 0;
    kin->parent = speaker_of_leaf(order, leaf, root) == team->rank ? TUTTI_NO_RANK : twin;
    if (twin >= 0 && kin->parent == TUTTI_NO_RANK)
        kin->children[kin->count++] = twin;
    for (int distance = 1; distance < order.leaves && kin->parent == TUTTI_NO_RANK; distance *= 2) {
        const int peer = speaker_of_leaf(order, leaf ^ distance, root);
        if ((leaf ^ tutti_leaf_of_rank(order, root)) & distance)
            kin->parent = peer;
        else
            kin->children[kin->count++] = peer;
    }
}

tutti_status tutti_reduce_by_tree(tutti_team *team, const tutti_collective *call)
{
    tree_kin kin;
    find_tree_kin(team, call->root, &kin);
    for (size_t at = 0; at < call->blocks.nbytes; at += TUTTI_CHUNK_BYTES) {
        const size_t nbytes = tutti_min_size(call->blocks.nbytes - at, TUTTI_CHUNK_BYTES);
        uint8_t *sum = kin.parent == TUTTI_NO_RANK ? call->recv + at : team->scratch;
        const uint8_t *partial = call->send + at;
        tutti_leg legs[TUTTI_MOST_TREE_LEGS];
        const tutti_leg *leader = NULL;
        int count = 0;
        for (; count < kin.count; leader = &legs[count++], partial = sum)
            legs[count] =
                tutti_behind(leader, tutti_reducing(kin.children[count], partial, sum, nbytes));
        if (kin.parent != TUTTI_NO_RANK)
            legs[count++] = tutti_behind(leader, tutti_sending(kin.parent, partial, nbytes));
        TUTTI_TRY(tutti_transfer(team->mesh, legs, count));
        if (kin.parent == TUTTI_NO_RANK)
            TUTTI_TRY(tutti_mesh_finish_reduction(team->mesh, call, sum, nbytes));
    }
    return TUTTI_OK;
}
