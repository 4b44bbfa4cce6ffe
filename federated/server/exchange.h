/* A running job's calls. A call starts once every party has announced the same one, so no data
 * reaches a party before that. Memory is bounded by the parties' windows, whatever the message. */
#ifndef TUTTI_FEDERATED_SERVER_EXCHANGE_H
#define TUTTI_FEDERATED_SERVER_EXCHANGE_H

#include "federated/server/forum.h"

/* job->state. */
typedef struct {
    size_t chunk_bytes;
    tutti_call_record record; /* of the call that was last agreed */
    tutti_collective call;
    bool credit_is_held; /* some party reads too slowly */
    uint8_t **partials;  /* by rank */
    size_t starts[];
} tutti_exchange;

/* The statuses are TUTTI_ERR_PEER for the party's fault, and TUTTI_ERR_MEMORY. */

/* agreement.c */

TUTTI_MUST_USE tutti_status tutti_take_announcement(tutti_delegate *delegate,
                                                    const Tutti__V1__Call *call);
TUTTI_MUST_USE tutti_status tutti_note_position(tutti_delegate *delegate,
                                                const tutti_report *report);
/* Starts the next call if all parties agree on it. False, with the cause, if they never can. */
bool tutti_seek_agreement(tutti_job *job, tutti_cause *cause);

/* exchange.c */

TUTTI_MUST_USE tutti_status tutti_exchange_open(tutti_job *job);
void tutti_exchange_close(tutti_job *job);
void tutti_exchange_begin_call(tutti_job *job);

TUTTI_MUST_USE tutti_status tutti_exchange_take_chunk(tutti_delegate *delegate,
                                                      const Tutti__V1__Chunk *chunk,
                                                      const tutti_message *data);
/* Call when a party's outbox has shrunk. */
void tutti_exchange_resume(tutti_job *job);

#endif
