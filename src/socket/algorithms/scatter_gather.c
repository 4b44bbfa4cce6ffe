/* Scatter and gather along a binomial tree. With 8 ranks, by distance from the root:
 *
 *     0 --+-- 4 --+-- 6 --- 7
 *         |       +-- 5
 *         +-- 2 ----- 3
 *         +-- 1
 *
 * Laid out by distance, the blocks form a stream in which each subtree's are adjacent. The stream
 * is cut at every multiple of a chunk, and where the root's buffer wraps round. All ranks cut
 * alike, and a piece passes through a rank before the next one enters it. Cost:   log2(P) steps.
 * The root moves all blocks but its own, once. Memory: on a rank that forwards, one chunk, or its
 * subtree's blocks if that is less. The root and the leaves work in the caller's buffers. */
#include "socket/algorithms/algorithms.h"

typedef struct {
    tutti_team *team;
    const tutti_collective *call;
    bool scatters;
    int distance, span;
    size_t total, root_start;
    tutti_range own; /* this rank's block in the stream */
    uint8_t *own_block;
} block_stream;

static size_t stream_offset(const block_stream *stream, int distance)
{
    const int size = stream->team->size;
    const int rank = stream->call->root + (distance < size ? distance : size);
    if (rank <= size)
        return tutti_block_start(&stream->call->blocks, rank) - stream->root_start;
    return stream->total - stream->root_start +
           tutti_block_start(&stream->call->blocks, rank - size);
}

static size_t next_cut(const block_stream *stream, size_t at)
{
    const size_t wrap = stream->total - stream->root_start;
    const size_t cut = (at / TUTTI_CHUNK_BYTES + 1) * TUTTI_CHUNK_BYTES;
    return at < wrap && wrap < cut ? wrap : cut;
}

static tutti_leg stream_leg(bool sends, int peer, uint8_t *bytes, size_t nbytes)
{
    return sends ? tutti_sending(peer, bytes, nbytes) : tutti_receiving(peer, bytes, nbytes);
}

static tutti_leg own_block_leg(const block_stream *stream, size_t offset, uint8_t *held,
                               size_t nbytes)
{
    uint8_t *own = stream->own_block + offset;
    return stream->scatters ? tutti_copying(held, own, nbytes) : tutti_copying(own, held, nbytes);
}

/* Moves `piece` between `held` and the children, with the deepest subtree first. */
static int add_child_legs(const block_stream *stream, tutti_range piece, uint8_t *held,
                          tutti_leg *legs)
{
    int count = 0;
    for (int step = stream->span / 2; step > 0; step /= 2) {
        const int child = stream->distance + step;
        const tutti_range part =
            tutti_overlap(piece, (tutti_range){stream_offset(stream, child),
                                               stream_offset(stream, child + step)});
        if (tutti_range_bytes(part) > 0)
            legs[count++] =
                stream_leg(stream->scatters, tutti_wrap(stream->team, stream->team->rank + step),
                           held + (part.start - piece.start), tutti_range_bytes(part));
    }
    return count;
}

/* The root copies its own block bit by bit between the pieces, while the children are busy. */
static tutti_status stream_at_root(const block_stream *stream)
{
    uint8_t *all_blocks =
        stream->scatters ? tutti_offset(stream->call->send, 0) : stream->call->recv;
    size_t copied = 0;
    for (size_t at = stream->own.end; at < stream->total || copied < stream->own.end;) {
        const tutti_range piece = {at, tutti_min_size(next_cut(stream, at), stream->total)};
        const size_t wrapped = stream->root_start + at;
        const size_t slice = tutti_min_size(stream->own.end - copied, TUTTI_CHUNK_BYTES);
        tutti_leg legs[TUTTI_MOST_TREE_LEGS];
        int count = add_child_legs(
            stream, piece,
            all_blocks + (wrapped < stream->total ? wrapped : wrapped - stream->total), legs);
        if (slice > 0)
            legs[count++] =
                own_block_leg(stream, copied, all_blocks + stream->root_start + copied, slice);
        TUTTI_TRY(tutti_transfer(stream->team->mesh, legs, count));
        copied += slice;
        at = piece.end;
    }
    return TUTTI_OK;
}

static tutti_status stream_piece(const block_stream *stream, tutti_range piece)
{
    tutti_team *team = stream->team;
    const int parent = tutti_wrap(team, team->rank - stream->span);
    const size_t nbytes = tutti_range_bytes(piece);
    const size_t own_offset = piece.start - stream->own.start;
    if (piece.end <= stream->own.end)
        return tutti_transfer_one(team->mesh, stream_leg(!stream->scatters, parent,
                                                         stream->own_block + own_offset, nbytes));

    tutti_leg with_parent = stream_leg(!stream->scatters, parent, team->scratch, nbytes);
    tutti_leg legs[TUTTI_MOST_TREE_LEGS];
    int count = add_child_legs(stream, piece, team->scratch, legs);
    if (piece.start < stream->own.end)
        legs[count++] =
            own_block_leg(stream, own_offset, team->scratch, stream->own.end - piece.start);
    if (stream->scatters)
        TUTTI_TRY(tutti_transfer(team->mesh, &with_parent, 1));
    TUTTI_TRY(tutti_transfer(team->mesh, legs, count));
    return stream->scatters ? TUTTI_OK : tutti_transfer(team->mesh, &with_parent, 1);
}

static tutti_status stream_blocks(tutti_team *team, const tutti_collective *call, bool scatters)
{
    block_stream stream = {.team = team,
                           .call = call,
                           .scatters = scatters,
                           .distance = tutti_wrap(team, team->rank - call->root),
                           .total = tutti_block_start(&call->blocks, team->size),
                           .root_start = tutti_block_start(&call->blocks, call->root),
                           .own_block = scatters ? call->recv : tutti_offset(call->send, 0)};
    stream.span = tutti_binomial_span(stream.distance, team->size);
    stream.own = (tutti_range){stream_offset(&stream, stream.distance),
                               stream_offset(&stream, stream.distance + 1)};
    if (stream.distance == 0)
        return stream_at_root(&stream);
    const size_t end = stream_offset(&stream, stream.distance + stream.span);
    for (size_t at = stream.own.start; at < end; at = next_cut(&stream, at))
        TUTTI_TRY(
            stream_piece(&stream, (tutti_range){at, tutti_min_size(next_cut(&stream, at), end)}));
    return TUTTI_OK;
}

tutti_status tutti_scatter_by_binomial_tree(tutti_team *team, const tutti_collective *call)
{
    return stream_blocks(team, call, true);
}

tutti_status tutti_gather_by_binomial_tree(tutti_team *team, const tutti_collective *call)
{
    return stream_blocks(team, call, false);
}
