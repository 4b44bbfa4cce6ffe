/* Everything that touches gRPC's C core, whose interface changes between releases.
 * One thread at a time may use a tutti_rpc and its streams, but for tutti_rpc_wait. */
#ifndef TUTTI_FEDERATED_RPC_RPC_H
#define TUTTI_FEDERATED_RPC_RPC_H

#include "base/log.h"
#include "federated/pki/identity.h"
#include "federated/rpc/notes.h"

typedef struct tutti_rpc tutti_rpc;
typedef struct tutti_stream tutti_stream;

/* gRPC starts threads in these three, so call them with all signals blocked. */

TUTTI_MUST_USE tutti_status tutti_rpc_open(tutti_verbosity verbosity, tutti_rpc **rpc);
/* `identity` is NULL for plain text. Updates at->port. */
TUTTI_MUST_USE tutti_status tutti_rpc_listen(tutti_rpc *rpc, tutti_endpoint *at,
                                             const tutti_identity *identity);
/* Makes one attempt, on a connection of its own. */
TUTTI_MUST_USE tutti_status tutti_rpc_dial(tutti_rpc *rpc, const tutti_endpoint *at,
                                           const char *server_name, const tutti_identity *identity,
                                           tutti_stream **stream);

/* Every stream must have been closed. Gives their last messages a moment to leave. Accepts NULL. */
void tutti_rpc_close(tutti_rpc *rpc);

typedef struct {
    void *operation; /* NULL if the time ran out */
    bool succeeded;
} tutti_completion;

typedef enum {
    TUTTI_EVENT_NONE,
    TUTTI_EVENT_OPENED, /* a party has dialled in */
    TUTTI_EVENT_MESSAGE,
    TUTTI_EVENT_WRITTEN,
    TUTTI_EVENT_ENDED
} tutti_event_kind;

typedef struct {
    tutti_event_kind kind;
    tutti_stream *stream;
    void *owner;
    tutti_span message; /* valid until the next event */
    bool unimplemented; /* it ended because the server has no such method */
    tutti_phrase how;   /* it ended */
} tutti_event;

tutti_completion tutti_rpc_wait(tutti_rpc *rpc, int wait_ms);
void tutti_rpc_interpret(tutti_rpc *rpc, tutti_completion completion, tutti_event *event);

void tutti_stream_set_owner(tutti_stream *stream, void *owner);
/* The peer's address, and its certificate's common name, which is empty if it has no usable one. */
void tutti_stream_describe_peer(const tutti_stream *stream, tutti_claim *claim);

bool tutti_stream_is_writing(const tutti_stream *stream);
/* Sends the oldest packets as one message, unless one is under way. */
void tutti_stream_write(tutti_stream *stream, tutti_outbox *outbox);
/* Ends the current tutti_rpc_wait. */
void tutti_stream_nudge(tutti_stream *stream);
/* It brings no more events. What a server has written still arrives; a write under way may not. */
void tutti_stream_close(tutti_stream *stream);

#endif
