/* What a backend provides: the rank's side and the server's. */
#ifndef TUTTI_BASE_BACKEND_H
#define TUTTI_BASE_BACKEND_H

#include "base/collective.h"
#include "base/config.h"
#include "base/text.h"

typedef struct tutti_session tutti_session;
typedef struct tutti_group tutti_group;
typedef struct tutti_outcomes tutti_outcomes;

/* `state` is the backend's own. A backend learns of everything but collectives from the session. */
typedef struct {
    /* Does not block, and sets up session->world too. If it fails, `destroy` still frees what it
     * left in *state. */
    tutti_status (*create)(tutti_session *session, void **state);
    /* The body of the session's service thread: joins the job, and stays until the job ends. */
    void (*serve)(void *state);
    /* Runs the group's current call on the caller's thread. A failure ends the session. */
    tutti_status (*run)(tutti_group *group, const tutti_collective *call);
    /* Makes the service thread look at the session now; NULL if it listens to the bell. */
    void (*nudge)(void *state);
    const char *(*rank_name)(const void *state, int rank);
    void (*destroy)(void *state);

    /* The rest may be NULL. */

    /* Wipes the job's secrets, once this rank has left it and no thread uses them. */
    void (*forget)(void *state);
    /* Refuses a call that the backend's mode lacks, before it is entered. */
    tutti_status (*check)(const tutti_group *group, const tutti_collective *call);
    /* For a new group, which has its ranks. If it fails, `close_group` frees group->state. */
    tutti_status (*open_group)(tutti_group *group);
    void (*close_group)(tutti_group *group);
    /* The last step of a split, on all ranks of `parent`. A failure ends the session. */
    tutti_status (*finish_split)(tutti_group *parent);
} tutti_backend;

/* What the tutti program knows, and its server cannot. */
typedef enum {
    TUTTI_ADVICE_RANKS_ARE_LOCAL, /* so a broken connection means that a rank has died */
    TUTTI_ADVICE_GOT_SIGTERM,
    TUTTI_ADVICE_GOT_SIGINT
} tutti_advice;

typedef struct {
    /* Both pointers outlive the server. If it fails, `stop` still frees what it left in *state. */
    tutti_status (*start)(const tutti_config *config, tutti_outcomes *outcomes,
                          tutti_phrase *address, void **state);
    void (*stop)(void *state);
    void (*advise)(void *state, tutti_advice advice); /* may be NULL */
} tutti_server_backend;

#endif
