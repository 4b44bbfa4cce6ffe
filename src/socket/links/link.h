/* One link, over TCP or through shared memory. Both move a leg as far as they can without waiting.
 */
#ifndef TUTTI_SOCKET_LINKS_LINK_H
#define TUTTI_SOCKET_LINKS_LINK_H

#include "socket/links/mesh.h"

/* Opens every message. The receiver knows what it must be, so any other is a mismatch. */
typedef struct {
    tutti_call_record call;
    uint64_t nbytes;
} tutti_envelope;

_Static_assert(sizeof(tutti_envelope) == 40, "an envelope has no padding");

/* On TCP an envelope is padded to a cache line. Without that, a buffer from malloc meets the
 * kernel's copy at one of the offsets that tutti_copy's comment warns of. */
typedef struct {
    tutti_envelope envelope;
    uint8_t zeros[24];
} tutti_tcp_head;

typedef struct tutti_cell tutti_cell;
typedef struct tutti_lane_counters tutti_lane_counters;

/* One direction of a shared-memory link, as one end sees it. */
typedef struct {
    tutti_lane_counters *counters;
    tutti_cell *cells;
    uint8_t *ring;
    uint64_t cell_at, byte_at;       /* this end's place; they only grow */
    uint64_t cell_limit, byte_limit; /* the writer may go this far without asking the reader */
    size_t fragment_taken;           /* by the reader, of the fragment at `cell_at` */
} tutti_lane;

struct tutti_link {
    int fd; /* the connection; beside shared memory, it wakes the peer and shows its end */
    int error;
    const tutti_leg *sender, *receiver; /* the legs whose turn it is */

    void *segment; /* NULL on TCP */
    size_t ring_bytes, cell_count;
    tutti_lane out, in;
    bool hung_up;

    size_t envelope_sent, envelope_got;
    size_t carried;
    uint8_t carry[TUTTI_WIDEST_ELEMENT]; /* the start of an element that TCP has cut in two */
    tutti_tcp_head arrived;
};

typedef enum {
    TUTTI_MOVE_NONE,
    TUTTI_MOVE_SOME,
    TUTTI_MOVE_BROKEN,   /* link->error says how */
    TUTTI_MOVE_UNSTAGED, /* the device failed, and the last error says how */
    TUTTI_MOVE_FOREIGN   /* link->arrived is not the envelope that was due */
} tutti_move;

static inline bool tutti_envelope_is_due(const tutti_mesh *mesh, const tutti_envelope *envelope,
                                         const tutti_leg *leg)
{
    return envelope->nbytes == leg->nbytes &&
           !memcmp(&envelope->call, &mesh->group->history.current, sizeof envelope->call);
}

/* tcp.c and shm.c. A leg may move until `done` reaches `limit`. */

tutti_move tutti_tcp_send(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg, size_t limit);
tutti_move tutti_tcp_receive(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg,
                             size_t limit);
void tutti_tcp_tune(const tutti_mesh *mesh, int fd, int peer);
/* True if the peer's host has not answered for `silence_ms`. */
bool tutti_tcp_is_dead(const tutti_link *link, int64_t silence_ms);

tutti_move tutti_shm_send(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg, size_t limit);
tutti_move tutti_shm_receive(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg,
                             size_t limit);
/* Asks the peer to write to the connection when it next moves. False if it was asked already. */
bool tutti_shm_ask_for_wake(tutti_link *link);
void tutti_shm_take_wake(tutti_link *link);
size_t tutti_shm_segment_bytes(size_t ring_bytes);
void tutti_shm_lay_out(tutti_link *link, void *segment, size_t ring_bytes, bool dialled);

/* segment.c */

/* The size of each ring between this rank and `peer`, or 0 if they share no memory. */
size_t tutti_ring_bytes_for(const tutti_mesh *mesh, int peer);
TUTTI_MUST_USE tutti_status tutti_segment_create(size_t ring_bytes, int *memory);
TUTTI_MUST_USE tutti_status tutti_segment_map(tutti_link *link, int memory, size_t ring_bytes,
                                              bool dialled);

/* mesh.c */

/* Takes over `fd`. NULL if out of memory. */
tutti_link *tutti_link_new(int fd);
void tutti_link_free(tutti_link *link);

#endif
