#include "federated/rpc/outbox.h"

#include <stdlib.h>

tutti_packet *tutti_packet_new(size_t nbytes)
{
    tutti_packet *packet = malloc(sizeof *packet + nbytes);
    if (packet) {
        atomic_init(&packet->references, 1);
        packet->nbytes = nbytes;
    }
    return packet;
}

void tutti_packet_release(void *packet)
{
    if (packet && atomic_fetch_sub(&((tutti_packet *)packet)->references, 1) == 1)
        free(packet);
}

static bool grow_outbox(tutti_outbox *outbox)
{
    const size_t capacity = outbox->capacity ? 2 * outbox->capacity : 16;
    tutti_packet **ring = malloc(capacity * sizeof(tutti_packet *));
    if (!ring)
        return false;
    for (size_t i = 0; i < outbox->capacity; i++)
        ring[i] = outbox->ring[(outbox->first + i) % outbox->capacity];
    free(outbox->ring);
    outbox->ring = ring;
    outbox->first = 0;
    outbox->capacity = capacity;
    return true;
}

void tutti_outbox_add(tutti_outbox *outbox, tutti_packet *packet)
{
    if (outbox->starved || !packet || (outbox->count == outbox->capacity && !grow_outbox(outbox))) {
        outbox->starved = true;
        return;
    }
    atomic_fetch_add(&packet->references, 1);
    outbox->ring[(outbox->first + outbox->count++) % outbox->capacity] = packet;
    outbox->nbytes += packet->nbytes;
}

tutti_packet *tutti_outbox_take(tutti_outbox *outbox)
{
    tutti_packet *packet = outbox->ring[outbox->first];
    outbox->first = (outbox->first + 1) % outbox->capacity;
    outbox->count--;
    outbox->nbytes -= packet->nbytes;
    return packet;
}

void tutti_outbox_clear(tutti_outbox *outbox)
{
    while (outbox->count > 0)
        tutti_packet_release(tutti_outbox_take(outbox));
    free(outbox->ring);
    *outbox = (tutti_outbox){0};
}
