/* A communicator's requests, and the thread that runs them in order. A communicator has no queue
 * until its first request or tutti_fd. */
#ifndef TUTTI_API_QUEUE_H
#define TUTTI_API_QUEUE_H

#include "api/comm.h"

struct tutti_request {
    tutti_collective call;
    tutti_placement placement;

    tutti_queue *queue;
    tutti_request *next;
    uint64_t refusals_after; /* calls that were refused behind it, and take their numbers there */
    tutti_status status;
    atomic_bool done;
};

/* Gives the communicator a queue, unless it has one. */
TUTTI_MUST_USE tutti_status tutti_queue_open(tutti_comm *comm);
/* After tutti_queue_drain. Requests that have not been waited for stay valid. Accepts NULL. */
void tutti_queue_close(tutti_queue *queue);

/* Takes a request from calloc, with its call and placement. tutti_wait frees it. */
void tutti_queue_add(tutti_queue *queue, tutti_request *request);
/* False if nothing is pending, so that the caller may number the refused call itself. */
bool tutti_queue_defer_refusal(tutti_queue *queue);
/* Returns once nothing is pending. The communicator's group is then the caller's again. */
void tutti_queue_drain(tutti_queue *queue);

int tutti_queue_descriptor(tutti_queue *queue);

#endif
