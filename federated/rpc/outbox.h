/* Encoded notes on their way out. */
#ifndef TUTTI_FEDERATED_RPC_OUTBOX_H
#define TUTTI_FEDERATED_RPC_OUTBOX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One note, held once however many parties are due it. gRPC lets go of it on any thread. */
typedef struct {
    atomic_int references;
    size_t nbytes;
    uint8_t bytes[];
} tutti_packet;

tutti_packet *tutti_packet_new(size_t nbytes);
void tutti_packet_release(void *packet);

typedef struct {
    tutti_packet **ring;
    size_t first, count, capacity;
    size_t nbytes;
    bool starved; /* a note was lost for lack of memory, so the stream must not go on */
} tutti_outbox;

/* Takes a reference of its own. A NULL packet stands for one that could not be made. */
void tutti_outbox_add(tutti_outbox *outbox, tutti_packet *packet);
/* Hands over the reference to the oldest packet. */
tutti_packet *tutti_outbox_take(tutti_outbox *outbox);
void tutti_outbox_clear(tutti_outbox *outbox);

#endif
