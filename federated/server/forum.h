/* What the aggregator says and does on each stream, apart from how gRPC carries it. */
#ifndef TUTTI_FEDERATED_SERVER_FORUM_H
#define TUTTI_FEDERATED_SERVER_FORUM_H

#include "federated/rpc/notes.h"
#include "federated/rpc/route.h"
#include "job/registry.h"

typedef struct tutti_forum tutti_forum;
typedef struct tutti_delegate tutti_delegate;
typedef struct tutti_arrival tutti_arrival;

/* A party's latest call, and how far its input has come. */
typedef struct {
    tutti_call_record record;
    tutti_collective call; /* without buffers */
    size_t *starts;        /* room for its layouts */
    bool pending;          /* not yet agreed */
    uint64_t passed;       /* the party is known to be past every call up to this one */
    tutti_upload upload;
    size_t dealt_with, credited;
    tutti_arrival *oldest, *newest; /* chunks that wait for other parties */
} tutti_contribution;

/* One party's stream. */
struct tutti_delegate {
    tutti_member member;
    tutti_forum *forum;
    void *stream; /* the transport's */
    tutti_delegate *previous, *next;
    bool said_hello, dismissed;
    int64_t since_ms; /* it opened, or was dismissed */

    char *own_roster;
    uint32_t version;
    size_t window_bytes;
    tutti_contribution input;

    tutti_outbox outbox;
    bool has_mail;
    tutti_delegate *next_with_mail;
};

struct tutti_forum {
    tutti_registry registry;
    const char *parties; /* who may connect, or NULL for anyone with a certificate */
    bool insecure;
    tutti_delegate *delegates;
    tutti_delegate *with_mail; /* those whose outbox has grown since the transport last looked */
};

/* forum.c */

/* Takes a zeroed forum. */
void tutti_forum_open(tutti_forum *forum, const tutti_config *config, tutti_outcomes *outcomes);
/* `peer` has the origin and the certificate's name. NULL if out of memory. */
tutti_delegate *tutti_forum_greet(tutti_forum *forum, const tutti_claim *peer);
void tutti_forum_take_message(tutti_delegate *delegate, tutti_span message);
/* The next delegate whose outbox the transport should write, or NULL. */
tutti_delegate *tutti_forum_next_with_mail(tutti_forum *forum);
/* Call after each write. */
void tutti_forum_check_outbox(tutti_delegate *delegate);
/* Its stream is gone or useless. */
void tutti_forum_drop(tutti_delegate *delegate, const char *how);
bool tutti_forum_has_overstayed(const tutti_delegate *delegate);

void tutti_delegate_post(tutti_delegate *delegate, const ProtobufCMessage *note);
void tutti_delegate_share(tutti_delegate *delegate, tutti_packet *packet);

/* admission.c. Completes the delegate's claim, or says why it may not join. */
TUTTI_MUST_USE tutti_status tutti_admit_delegate(tutti_delegate *delegate,
                                                 const Tutti__V1__Hello *hello);

static inline tutti_delegate *tutti_delegate_at(const tutti_job *job, int rank)
{
    return (tutti_delegate *)job->members[rank];
}

#endif
