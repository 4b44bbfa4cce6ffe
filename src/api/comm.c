/* A communicator's life, and the questions that it answers. */
#include "api/comm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

const char *tutti_version(void)
{
    return TUTTI_VERSION;
}

tutti_status tutti_comm_report(tutti_comm *comm, const char *call, uint64_t number)
{
    const tutti_cause *cause = &comm->session.cause;
    if (!*comm->failed_call.text)
        comm->failed_call = number ? tutti_make_phrase("%s #%" PRIu64, call, number)
                                   : tutti_make_phrase("%s", call);
    /* These two say for themselves which call they are about. */
    if (cause->status == TUTTI_ERR_MISMATCH || cause->status == TUTTI_ERR_TIMEOUT)
        return TUTTI_FAIL(cause->status, "%s", cause->text);
    return TUTTI_FAIL(cause->status, "%s: %s", comm->failed_call.text, cause->text);
}

static bool is_inherited(const tutti_comm *comm)
{
    return comm->fork_generation != tutti_fork_generation();
}

static tutti_status check_ownership(const tutti_comm *comm, const char *call)
{
    if (!comm)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%s: the communicator is NULL", call);
    if (is_inherited(comm))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT,
                          "%s: a forked child cannot use its parent's communicator", call);
    return TUTTI_OK;
}

tutti_status tutti_comm_check(tutti_comm *comm, const char *call)
{
    TUTTI_TRY(check_ownership(comm, call));
    const tutti_phase phase = atomic_load(&comm->session.phase);
    if (tutti_session_failure(&comm->session) != TUTTI_OK)
        return tutti_comm_report(comm, call, comm->session.history.current.number + 1);
    if (phase != TUTTI_PHASE_RUNNING)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%s: the communicator is %s", call,
                          phase == TUTTI_PHASE_ENDED ? "disconnected" : "not connected yet");
    return TUTTI_OK;
}

static void free_comm(tutti_comm *comm)
{
    tutti_session_close(&comm->session);
    tutti_cache_close(comm->stage.cache);
    free(comm->starts);
    free(comm);
}

static void note_place_in_job(tutti_comm *comm)
{
    if (comm->session.rank >= 0)
        snprintf(comm->rank_text, sizeof comm->rank_text, "%d", comm->session.rank);
    if (comm->session.size >= 0)
        snprintf(comm->size_text, sizeof comm->size_text, "%d", comm->session.size);
}

tutti_status tutti_create(const char *config, tutti_comm **comm)
{
    if (!comm)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "the place for the new communicator is NULL");
    *comm = NULL;
    TUTTI_TRY(tutti_watch_forks());
    tutti_comm *made = calloc(1, sizeof *made);
    if (!made)
        return TUTTI_OUT_OF_MEMORY();
    tutti_session *session = &made->session;
    made->fork_generation = tutti_fork_generation();
    tutti_status status = tutti_session_open(session, config);
    if (status == TUTTI_OK)
        status = tutti_comm_select_given_device(made);
    if (status == TUTTI_OK) {
        session->backend = tutti_backend_for(&session->config);
        status = session->backend->create(session, &session->state);
    }
    if (status != TUTTI_OK) {
        free_comm(made);
        return status;
    }
    note_place_in_job(made);
    *comm = made;
    return TUTTI_OK;
}

tutti_status tutti_connect(tutti_comm *comm)
{
    TUTTI_TRY(check_ownership(comm, "connect"));
    tutti_session *session = &comm->session;
    if (tutti_session_failure(session) == TUTTI_OK &&
        atomic_load(&session->phase) != TUTTI_PHASE_CREATED)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "connect: a communicator connects only once");
    tutti_status status = tutti_session_join(session);
    if (status == TUTTI_OK) {
        note_place_in_job(comm);
        comm->starts = malloc(2 * ((size_t)session->size + 1) * sizeof(size_t));
        if (comm->starts)
            status = tutti_comm_select_device_by_position(comm);
        else
            status = TUTTI_OUT_OF_MEMORY();
        if (status != TUTTI_OK)
            status = tutti_session_raise_fault(session, status);
    }
    return status == TUTTI_OK ? TUTTI_OK : tutti_comm_report(comm, "connect", 0);
}

tutti_status tutti_disconnect(tutti_comm *comm)
{
    TUTTI_TRY(check_ownership(comm, "disconnect"));
    if (tutti_session_leave(&comm->session) != TUTTI_OK)
        return tutti_comm_report(comm, "finalize", 0);
    return TUTTI_OK;
}

tutti_status tutti_init(const char *config, tutti_comm **comm)
{
    TUTTI_TRY(tutti_create(config, comm));
    const tutti_status status = tutti_connect(*comm);
    if (status != TUTTI_OK) {
        free_comm(*comm);
        *comm = NULL;
    }
    return status;
}

tutti_status tutti_finalize(tutti_comm *comm)
{
    if (!comm)
        return TUTTI_OK;
    /* A child leaves it all alone: the sockets are its parent's, and the threads are not here. */
    TUTTI_TRY(check_ownership(comm, "finalize"));
    const tutti_status status = tutti_disconnect(comm);
    free_comm(comm);
    return status;
}

void tutti_abort(tutti_comm *comm, const char *reason)
{
    const int error = errno;
    if (comm && !is_inherited(comm))
        tutti_session_abort(&comm->session, reason);
    errno = error;
}

tutti_status tutti_health(const tutti_comm *comm, int *culprit)
{
    if (culprit)
        *culprit = TUTTI_NO_RANK;
    TUTTI_TRY(check_ownership(comm, "health"));
    if (tutti_session_failure(&comm->session) == TUTTI_OK)
        return TUTTI_OK;
    if (culprit)
        *culprit = comm->session.cause.culprit;
    return TUTTI_FAIL(comm->session.cause.status, "%s", comm->session.cause.text);
}

int tutti_rank(const tutti_comm *comm)
{
    return comm ? comm->session.rank : -1;
}

int tutti_world_size(const tutti_comm *comm)
{
    return comm ? comm->session.size : -1;
}

const char *tutti_rank_name(const tutti_comm *comm, int rank)
{
    if (!comm || !comm->starts || rank < 0 || rank >= comm->session.size)
        return NULL;
    return comm->session.backend->rank_name(comm->session.state, rank);
}

const char *tutti_setting(const tutti_comm *comm, const char *key)
{
    tutti_key known = comm && key ? tutti_key_named(key) : TUTTI_KEY_COUNT;
    if (known < TUTTI_KEY_COUNT && tutti_key_about(known)->same_as)
        known = tutti_key_named(tutti_key_about(known)->same_as);
    if (known == TUTTI_KEY_COUNT || tutti_key_about(known)->secret)
        return NULL;
    if (known == TUTTI_KEY_RANK && *comm->rank_text)
        return comm->rank_text;
    if (known == TUTTI_KEY_WORLD_SIZE && *comm->size_text)
        return comm->size_text;
    if (known == TUTTI_KEY_DEVICE && *comm->device_text)
        return comm->device_text;
    return comm->session.config.text[known];
}

tutti_status tutti_print(tutti_comm *comm, const char *text)
{
    TUTTI_TRY(check_ownership(comm, "print"));
    if (tutti_session_failure(&comm->session) == TUTTI_OK) {
        TUTTI_TRY(tutti_comm_check(comm, "print"));
        if (!text)
            return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "print: the text is NULL");
    }
    if (tutti_session_print(&comm->session, text) != TUTTI_OK)
        return tutti_comm_report(comm, "print", 0);
    return TUTTI_OK;
}
