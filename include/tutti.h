/* tutti: collective communication over sockets or through a federated aggregator.
 * SPDX-License-Identifier: Apache-2.0
 *
 * One thread at a time uses a communicator. A process may hold many, of either backend.
 * After any status but TUTTI_OK, tutti_last_error() says what went wrong. Any function that returns
 * a status gives TUTTI_ERR_ARGUMENT for a NULL that it does not allow, and for a communicator that
 * is not connected or belongs to a forked child's parent. tutti copies the strings that it is
 * given. */
#ifndef TUTTI_H
#define TUTTI_H

#include <stdbool.h>
#include <stddef.h>

#define TUTTI_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tutti_comm tutti_comm;
typedef struct tutti_request tutti_request;
typedef struct tutti_server tutti_server;

typedef enum {
    TUTTI_OK = 0,
    TUTTI_ERR_ARGUMENT = 1,    /* refused before anything was sent; the communicator still works */
    TUTTI_ERR_UNSUPPORTED = 2, /* likewise: this build, protocol or mode lacks it */
    TUTTI_ERR_CONFIG = 3,
    TUTTI_ERR_AUTH = 4,
    TUTTI_ERR_NETWORK = 5,
    TUTTI_ERR_MEMORY = 6,
    TUTTI_ERR_DEVICE = 7,
    TUTTI_ERR_MISMATCH = 8, /* the ranks disagree on a call, or on the shape of the job */
    TUTTI_ERR_TIMEOUT = 9,  /* a rank did not come, or lives and did not make the call */
    TUTTI_ERR_PEER = 10,    /* a rank, the tracker or the aggregator was lost */
    TUTTI_ERR_ABORTED = 11,
    TUTTI_PENDING = 12 /* tutti_server_wait alone: no job has ended yet */
} tutti_status;

typedef enum {
    TUTTI_I8 = 0,
    TUTTI_U8 = 1,
    TUTTI_I16 = 2,
    TUTTI_U16 = 3,
    TUTTI_I32 = 4,
    TUTTI_U32 = 5,
    TUTTI_I64 = 6,
    TUTTI_U64 = 7,
    TUTTI_F16 = 8,
    TUTTI_BF16 = 9,
    TUTTI_F32 = 10,
    TUTTI_F64 = 11
} tutti_type;

typedef enum {
    TUTTI_SUM = 0,
    TUTTI_PROD = 1,
    TUTTI_MIN = 2,
    TUTTI_MAX = 3,
    TUTTI_AVG = 4,  /* floating types only */
    TUTTI_BAND = 5, /* the bitwise operations take integers only */
    TUTTI_BOR = 6,
    TUTTI_BXOR = 7
} tutti_op;

typedef enum {
    TUTTI_LOG_ERROR = 0,
    TUTTI_LOG_WARN = 1,
    TUTTI_LOG_INFO = 2,
    TUTTI_LOG_DEBUG = 3
} tutti_log_level;

/* ---- Joining and leaving a job ---- */

/* Creates a communicator and blocks until every rank has joined. `config` holds key=value pairs
 * or a flat JSON object, and overrides the environment variable TUTTI_CONFIG; it may be NULL.
 *
 * On failure *comm is NULL. TUTTI_ERR_CONFIG is a bad key or file, TUTTI_ERR_AUTH a refused token
 * or certificate, TUTTI_ERR_MISMATCH ranks that differ on the job, and TUTTI_ERR_TIMEOUT one that
 * did not come. A rank or server that fails meanwhile gives the statuses of a collective. */
tutti_status tutti_init(const char *config, tutti_comm **comm);

/* Disconnects, then frees the communicator whatever the outcome. Accepts NULL. The exception is
 * TUTTI_ERR_ARGUMENT: a healthy communicator stays as it is until its groups are finalized. */
tutti_status tutti_finalize(tutti_comm *comm);

/* The same in halves, so that another thread can end the waits with tutti_abort. tutti_create
 * does not block. tutti_disconnect waits for the other ranks, or returns the job's failure.
 * tutti_finalize frees the communicator at any stage. */
tutti_status tutti_create(const char *config, tutti_comm **comm);
tutti_status tutti_connect(tutti_comm *comm);
tutti_status tutti_disconnect(tutti_comm *comm);

/* A collective that makes a communicator for each `color`. Its ranks are ordered by `key`, then by
 * their rank in `comm`. *group is NULL for a negative color, and on failure.
 *
 * A group is used and finalized like any communicator, also on another thread than its parent's,
 * and may be split again. It shares its job's failure. Messages name ranks as the whole job counts
 * them. Refused with TUTTI_ERR_ARGUMENT beyond 256 groups, and with TUTTI_ERR_UNSUPPORTED under
 * secure aggregation. */
tutti_status tutti_split(tutti_comm *comm, int color, int key, tutti_comm **group);

/* Ends the job on every rank with TUTTI_ERR_ABORTED and `reason`, and spends up to 1 s delivering
 * that. Safe from any thread and from a signal handler, until tutti_finalize begins. */
void tutti_abort(tutti_comm *comm, const char *reason);

/* The job's first failure, or TUTTI_OK. *culprit, if asked for, is the rank at fault in this
 * communicator, or -1. Does not block. Safe from any thread, until tutti_finalize begins. */
tutti_status tutti_health(const tutti_comm *comm, int *culprit);

/* ---- Questions. None blocks. A returned string lives as long as the communicator. ---- */

/* -1 for NULL, and before tutti_connect where the server decides the value. */
int tutti_rank(const tutti_comm *comm);
int tutti_world_size(const tutti_comm *comm);

/* The party's name or the rank's host. NULL before tutti_connect or if there is no such rank. */
const char *tutti_rank_name(const tutti_comm *comm, int rank);

/* The value in force for a config key. NULL if it is unknown, unset or a secret. */
const char *tutti_setting(const tutti_comm *comm, const char *key);

/* The message of this thread's last failed call, valid until its next call. Never NULL. */
const char *tutti_last_error(void);

const char *tutti_status_name(tutti_status status); /* such as "TUTTI_ERR_PEER" */
const char *tutti_version(void);

/* ---- Logging ---- */

/* Writes one line to the tracker's or aggregator's log. It is no collective, and waits neither
 * for other ranks nor for requests. Returns the job's failure, if there is one. */
tutti_status tutti_print(tutti_comm *comm, const char *text);

/* Sends the whole process's log to `write`, or back to standard error if it is NULL. `write` may
 * be called from any thread, should not block, and must not call tutti. */
void tutti_set_log(void (*write)(void *user, tutti_log_level level, const char *line), void *user);

/* ---- GPUs ---- */

/* Loads the CUDA driver and makes that GPU's primary context current on this thread, as
 * cudaSetDevice does. A communicator without a device takes this thread's at its creation or its
 * next collective, and keeps it. Its collectives then accept that GPU's memory too: synchronise the
 * stream that produces a buffer before the call; the results are complete when it returns.
 * TUTTI_ERR_DEVICE if there is no driver or no such GPU. */
tutti_status tutti_set_device(int ordinal);

/* ---- Collectives ----
 *
 * Every rank makes the same calls in the same order. Each blocks until this rank's part is done.
 * `count` is the number of elements in one rank's block, and `counts` has one entry per rank.
 * Blocks lie end to end in rank order. A buffer that is empty, or unused on this rank, may be NULL.
 *
 * In place: send == recv in allreduce and reduce. In the gathers, scatters and reduce_scatter, the
 * small buffer may be this rank's own block of the large one. Other overlaps are refused.
 *
 * A refused call leaves the buffers alone, and still counts as a call. It gives TUTTI_ERR_ARGUMENT
 * for a bad type, op, root, count or buffer, and TUTTI_ERR_UNSUPPORTED for an op that secure
 * aggregation lacks.
 *
 * Any other failure ends the job on every rank, leaves the output undefined, and is returned again
 * by every later call: TUTTI_ERR_MISMATCH for calls that differ, TUTTI_ERR_PEER for a lost rank or
 * server, TUTTI_ERR_TIMEOUT for a rank that does not make the call, TUTTI_ERR_ABORTED, or the
 * status of what failed on some rank. */

/* recv[i] combines send[i] of all ranks: on every rank, or on `root` alone. */
tutti_status tutti_allreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type, tutti_op op);
tutti_status tutti_reduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                          tutti_type type, tutti_op op, int root);

/* `send` holds a block for each rank. Rank r receives block r, combined over all ranks. */
tutti_status tutti_reduce_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                                  tutti_type type, tutti_op op);
tutti_status tutti_reduce_scatterv(tutti_comm *comm, const void *send, void *recv,
                                   const size_t *counts, tutti_type type, tutti_op op);

/* Copies the root's `data` to every rank's. */
tutti_status tutti_broadcast(tutti_comm *comm, void *data, size_t count, tutti_type type, int root);

/* Block r of `recv` is rank r's `send`: on every rank, or on `root` alone. */
tutti_status tutti_allgather(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type);
tutti_status tutti_allgatherv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                              tutti_type type);
tutti_status tutti_gather(tutti_comm *comm, const void *send, void *recv, size_t count,
                          tutti_type type, int root);
tutti_status tutti_gatherv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                           tutti_type type, int root);

/* Rank r receives block r of the root's `send`. */
tutti_status tutti_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                           tutti_type type, int root);
tutti_status tutti_scatterv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                            tutti_type type, int root);

/* Block j of rank i's `send` becomes block i of rank j's `recv`. In alltoallv, rank i's
 * send_counts[j] must equal rank j's recv_counts[i]. */
tutti_status tutti_alltoall(tutti_comm *comm, const void *send, void *recv, size_t count,
                            tutti_type type);
tutti_status tutti_alltoallv(tutti_comm *comm, const void *send, const size_t *send_counts,
                             void *recv, const size_t *recv_counts, tutti_type type);

/* Returns once every rank has called it. */
tutti_status tutti_barrier(tutti_comm *comm);

/* ---- Requests: collectives that run while the caller goes on ----
 *
 * Each takes the blocking call's arguments, checks them and returns at once. It matches that call
 * on other ranks. On failure *request is NULL. Until the request is done, the caller must not write
 * to `send`, nor touch `recv` or `data`.
 *
 * Requests run in the order given, on a thread of the communicator's. Blocking calls and
 * tutti_disconnect queue behind them. A failure completes all that are pending. */

tutti_status tutti_iallreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                              tutti_type type, tutti_op op, tutti_request **request);
tutti_status tutti_ireduce_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                                   tutti_type type, tutti_op op, tutti_request **request);
tutti_status tutti_iallgather(tutti_comm *comm, const void *send, void *recv, size_t count,
                              tutti_type type, tutti_request **request);
tutti_status tutti_ibroadcast(tutti_comm *comm, void *data, size_t count, tutti_type type, int root,
                              tutti_request **request);

/* Blocks until the request is done, frees it, and returns its outcome. Each request needs this
 * once, also after a failure or tutti_finalize, in any order. NULL is TUTTI_ERR_ARGUMENT. */
tutti_status tutti_wait(tutti_request *request);

/* Whether tutti_wait would return at once. Does not block. */
bool tutti_done(const tutti_request *request);

/* For an event loop: a descriptor that is readable while a request of this communicator is done and
 * not yet waited for, and for good once the job has failed. Poll it, but neither read nor close it:
 * tutti_finalize closes it. -1 on failure. */
int tutti_fd(tutti_comm *comm);

/* ---- A tracker (backend=socket) or an aggregator (the default) in this process ---- */

/* Listens, and serves job after job on a thread of its own. On failure *server is NULL:
 * TUTTI_ERR_CONFIG or TUTTI_ERR_AUTH for its keys and files, and TUTTI_ERR_NETWORK for its port. */
tutti_status tutti_server_start(const char *config, tutti_server **server);

/* HOST:PORT for the ranks to dial, never a wildcard. Lives as long as the server. */
const char *tutti_server_address(const tutti_server *server);

/* The outcome of the next job to end, each reported once, or TUTTI_PENDING after `seconds`.
 * 0 polls, and a negative value waits without limit. */
tutti_status tutti_server_wait(tutti_server *server, double seconds);

/* Ends the running jobs, tells their ranks why, and frees the server. A tutti_server_wait that is
 * under way on another thread returns first. Accepts NULL. */
void tutti_server_stop(tutti_server *server);

#ifdef __cplusplus
}
#endif

#endif
