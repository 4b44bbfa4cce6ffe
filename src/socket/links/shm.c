/* A link through shared memory: a lane in each direction, each with one writer and one reader.
 *
 * A message goes in fragments. Each has a cell of one cache line, which the reader polls, and its
 * bytes in the lane's ring. The smallest messages fit in the cell, and so cost one cache miss. */
#include "socket/links/link.h"

#include "base/net.h"

enum {
    LINE_BYTES = 64,
    INLINE_BYTES = 16,

    LEAST_CELLS = 16,
    MOST_CELLS = 256
};

struct tutti_cell {
    _Atomic uint32_t stamp;  /* the cell's number, counted from 1, once it is written */
    uint32_t nbytes;         /* of the fragment */
    tutti_envelope envelope; /* in a message's first cell */
    uint8_t bytes[INLINE_BYTES];
};

_Static_assert(sizeof(tutti_cell) == LINE_BYTES, "a cell is one cache line");

/* The reader writes all of these. Processors fetch lines in pairs, hence the alignment. */
struct tutti_lane_counters {
    _Alignas(2 * LINE_BYTES) _Atomic uint64_t cells_read;
    _Atomic uint64_t bytes_read;
    _Alignas(2 * LINE_BYTES) atomic_bool wants_wake;
};

static size_t cells_for_ring(size_t ring_bytes)
{
    return tutti_min_size(tutti_max_size(ring_bytes / 1024, LEAST_CELLS), MOST_CELLS);
}

size_t tutti_shm_segment_bytes(size_t ring_bytes)
{
    return 2 * (ring_bytes + cells_for_ring(ring_bytes) * sizeof(tutti_cell) +
                sizeof(tutti_lane_counters));
}

void tutti_shm_lay_out(tutti_link *link, void *segment, size_t ring_bytes, bool dialled)
{
    link->segment = segment;
    link->ring_bytes = ring_bytes;
    link->cell_count = cells_for_ring(ring_bytes);
    tutti_cell *cells = (void *)((uint8_t *)segment + 2 * ring_bytes);
    tutti_lane_counters *counters = (void *)(cells + 2 * link->cell_count);
    for (size_t lane = 0; lane < 2; lane++)
        *((lane == 0) == dialled ? &link->out : &link->in) =
            (tutti_lane){.counters = counters + lane,
                         .cells = cells + lane * link->cell_count,
                         .ring = (uint8_t *)segment + lane * ring_bytes};
}

/* No fence precedes this look at the flag, so a peer that lies down in the same instant may miss
 * its wake-up. Its first nap is short for that reason. */
static inline void wake_peer_if_asleep(const tutti_link *link)
{
    atomic_bool *flag = &link->out.counters->wants_wake;
    if (atomic_load_explicit(flag, memory_order_relaxed) && atomic_exchange(flag, false))
        send(link->fd, "", 1, MSG_NOSIGNAL);
}

bool tutti_shm_ask_for_wake(tutti_link *link)
{
    return !atomic_exchange(&link->in.counters->wants_wake, true);
}

void tutti_shm_take_wake(tutti_link *link)
{
    uint8_t wakes[64];
    const ssize_t got = recv(link->fd, wakes, sizeof wakes, 0);
    if (got == 0 || (got < 0 && !tutti_would_block(errno))) {
        link->hung_up = true;
        link->error = got < 0 ? errno : 0;
    }
}

/* What the peer wrote before it hung up still counts, so its end shows only when we are stuck. */
static inline tutti_move when_stuck(const tutti_link *link)
{
    return link->hung_up ? TUTTI_MOVE_BROKEN : TUTTI_MOVE_NONE;
}

static inline size_t whole_lines(size_t nbytes)
{
    return (nbytes + LINE_BYTES - 1) & ~(size_t)(LINE_BYTES - 1);
}

static inline bool lane_has_room(const tutti_link *link, tutti_lane *lane, size_t ring_bytes)
{
    if (lane->cell_at < lane->cell_limit && lane->byte_at + ring_bytes <= lane->byte_limit)
        return true;
    lane->cell_limit = atomic_load(&lane->counters->cells_read) + link->cell_count;
    lane->byte_limit = atomic_load(&lane->counters->bytes_read) + link->ring_bytes;
    return lane->cell_at < lane->cell_limit && lane->byte_at + ring_bytes <= lane->byte_limit;
}

/* Small enough that the reader works beside the writer, large enough to pay for its cell. */
static inline size_t fragment_bytes_for(const tutti_link *link, size_t message_bytes)
{
    const size_t least = 8192;
    const size_t most = tutti_min_size(link->ring_bytes / 4, 32768);
    return tutti_min_size(tutti_max_size(whole_lines(message_bytes / 8), least), most);
}

tutti_move tutti_shm_send(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg, size_t limit)
{
    tutti_lane *lane = &link->out;
    const bool in_cell = leg->nbytes <= INLINE_BYTES;
    const size_t offset = lane->byte_at & (link->ring_bytes - 1);
    size_t nbytes = limit - leg->done;
    if (!in_cell)
        nbytes = tutti_min_size(nbytes, tutti_min_size(fragment_bytes_for(link, leg->nbytes),
                                                       link->ring_bytes - offset));
    const size_t ring_bytes = in_cell ? 0 : whole_lines(nbytes);
    if (!lane_has_room(link, lane, ring_bytes))
        return when_stuck(link);

    tutti_cell *cell = &lane->cells[lane->cell_at & (link->cell_count - 1)];
    if (nbytes > 0)
        tutti_copy(in_cell ? cell->bytes : lane->ring + offset, leg->from + leg->done, nbytes);
    if (!leg->opened)
        cell->envelope = (tutti_envelope){mesh->group->history.current, leg->nbytes};
    cell->nbytes = (uint32_t)nbytes;
    atomic_store_explicit(&cell->stamp, (uint32_t)++lane->cell_at, memory_order_release);
    lane->byte_at += ring_bytes;
    leg->opened = true;
    leg->done += nbytes;
    wake_peer_if_asleep(link);

    return TUTTI_MOVE_SOME;
}

tutti_move tutti_shm_receive(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg, size_t limit)
{
    tutti_lane *lane = &link->in;
    const tutti_cell *cell = &lane->cells[lane->cell_at & (link->cell_count - 1)];
    if (atomic_load_explicit(&cell->stamp, memory_order_acquire) != (uint32_t)(lane->cell_at + 1))
        return when_stuck(link);
    if (!leg->opened && !tutti_envelope_is_due(mesh, &cell->envelope, leg)) {
        link->arrived.envelope = cell->envelope;
        return TUTTI_MOVE_FOREIGN;
    }
    const bool in_cell = leg->nbytes <= INLINE_BYTES;
    const size_t offset = lane->byte_at & (link->ring_bytes - 1);
    const size_t fragment_bytes = cell->nbytes;
    const size_t left = fragment_bytes - lane->fragment_taken;
    if (left > leg->nbytes - leg->done ||
        (!in_cell && fragment_bytes > link->ring_bytes - offset)) {
        link->error = EPROTO;
        return TUTTI_MOVE_BROKEN;
    }

    const uint8_t *bytes = (in_cell ? cell->bytes : lane->ring + offset) + lane->fragment_taken;
    const size_t nbytes = tutti_min_size(left, limit - leg->done);
    if (nbytes > 0 && leg->kind == TUTTI_LEG_REDUCE)
        tutti_combine(mesh->kernel, leg->to + leg->done, leg->from + leg->done, bytes, nbytes);
    else if (nbytes > 0)
        tutti_copy(leg->to + leg->done, bytes, nbytes);
    leg->opened = true;
    leg->done += nbytes;
    lane->fragment_taken = nbytes < left ? lane->fragment_taken + nbytes : 0;
    if (nbytes == left) {
        lane->byte_at += in_cell ? 0 : whole_lines(fragment_bytes);
        atomic_store_explicit(&lane->counters->bytes_read, lane->byte_at, memory_order_release);
        atomic_store_explicit(&lane->counters->cells_read, ++lane->cell_at, memory_order_release);
        wake_peer_if_asleep(link);
    }
    return TUTTI_MOVE_SOME;
}
