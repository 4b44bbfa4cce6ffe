/* A communicator's life, and the questions that it answers. */
#include "api/queue.h"

#include <stdio.h>
#include <stdlib.h>

const char *tutti_version(void)
{
    return TUTTI_VERSION;
}

tutti_status tutti_comm_report(tutti_comm *comm, const char *call, uint64_t number)
{
    const tutti_cause *cause = &comm->session->cause;
    const tutti_group_label *group = &comm->group->label;
    if (!*comm->failed_call.text)
        comm->failed_call =
            number
                ? tutti_make_phrase("%s %s", call, tutti_describe_number(number, group).text)
                : tutti_make_phrase("%s%s%s", call, *group->text ? " of group " : "", group->text);
    /* These two say for themselves which call they are about. */
    if (cause->status == TUTTI_ERR_MISMATCH || cause->status == TUTTI_ERR_TIMEOUT)
        return TUTTI_FAIL(cause->status, "%s", cause->text);
    const char *detail = comm->group->private_detail.text;
    return TUTTI_FAIL(cause->status, "%s: %s%s%s", comm->failed_call.text, cause->text,
                      *detail ? "; on this rank, " : "", detail);
}

static bool is_inherited(const tutti_comm *comm)
{
    return comm->fork_generation != tutti_fork_generation();
}

tutti_status tutti_comm_check_ownership(const tutti_comm *comm, const char *call)
{
    if (!comm)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%s: the communicator is NULL", call);
    if (is_inherited(comm))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT,
                          "%s: a forked child cannot use its parent's communicator", call);
    return TUTTI_OK;
}

static tutti_status report_behind_requests(tutti_comm *comm, const char *call, bool is_collective)
{
    if (comm->queue)
        tutti_queue_drain(comm->queue);
    return tutti_comm_report(comm, call,
                             is_collective ? comm->group->history.current.number + 1 : 0);
}

static inline tutti_status check_state(tutti_comm *comm, const char *call)
{
    const tutti_phase phase = atomic_load(&comm->session->phase);
    if (tutti_session_failure(comm->session) != TUTTI_OK)
        return report_behind_requests(comm, call, true);
    if (phase != TUTTI_PHASE_RUNNING || comm->has_left_parent)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%s: the communicator is %s", call,
                          phase < TUTTI_PHASE_RUNNING ? "not connected yet" : "disconnected");
    return TUTTI_OK;
}

tutti_status tutti_comm_check_without_waiting(tutti_comm *comm, const char *call)
{
    TUTTI_TRY(tutti_comm_check_ownership(comm, call));
    return check_state(comm, call);
}

tutti_status tutti_comm_check(tutti_comm *comm, const char *call)
{
    TUTTI_TRY(tutti_comm_check_ownership(comm, call));
    if (comm->queue)
        tutti_queue_drain(comm->queue);
    return check_state(comm, call);
}

/* A failed job's groups may be finalized after their parent, which lasts until then. */
static void release_comm(tutti_comm *comm)
{
    tutti_queue_close(comm->queue);
    comm->queue = NULL;
    while (comm && atomic_fetch_sub(&comm->holds, 1) == 1) {
        tutti_comm *parent = comm->parent;
        if (parent) {
            tutti_group_free(comm->group);
        } else {
            tutti_session_close(comm->session);
            free(comm->session);
        }
        tutti_cache_close(comm->stage.cache);
        free(comm->starts);
        free(comm);
        comm = parent;
    }
}

static void note_place_in_job(tutti_comm *comm)
{
    if (comm->group->rank >= 0)
        snprintf(comm->rank_text, sizeof comm->rank_text, "%d", comm->group->rank);
    if (comm->group->size >= 0)
        snprintf(comm->size_text, sizeof comm->size_text, "%d", comm->group->size);
}

tutti_status tutti_comm_take_place(tutti_comm *comm)
{
    note_place_in_job(comm);
    comm->starts = malloc(2 * ((size_t)comm->group->size + 1) * sizeof(size_t));
    return comm->starts ? TUTTI_OK : TUTTI_OUT_OF_MEMORY();
}

tutti_status tutti_create(const char *config, tutti_comm **comm)
{
    if (!comm)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "the place for the new communicator is NULL");
    *comm = NULL;
    TUTTI_TRY(tutti_watch_forks());
    tutti_comm *made = calloc(1, sizeof *made);
    tutti_session *session = calloc(1, sizeof *session);
    if (!made || !session) {
        free(made);
        free(session);
        return TUTTI_OUT_OF_MEMORY();
    }
    *made = (tutti_comm){.session = session,
                         .group = &session->world,
                         .holds = 1,
                         .fork_generation = tutti_fork_generation()};
    tutti_status status = tutti_session_open(session, config);
    if (status == TUTTI_OK)
        status = tutti_comm_select_given_device(made);
    if (status == TUTTI_OK) {
        session->backend = tutti_backend_for(&session->config);
        status = session->backend->create(session, &session->state);
    }
    if (status != TUTTI_OK) {
        release_comm(made);
        return status;
    }
    note_place_in_job(made);
    *comm = made;
    return TUTTI_OK;
}

tutti_status tutti_connect(tutti_comm *comm)
{
    TUTTI_TRY(tutti_comm_check_ownership(comm, "connect"));
    tutti_session *session = comm->session;
    if (tutti_session_failure(session) == TUTTI_OK &&
        atomic_load(&session->phase) != TUTTI_PHASE_CREATED)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "connect: a communicator connects only once");
    tutti_status status = tutti_session_join(session);
    if (status == TUTTI_OK) {
        status = tutti_comm_take_place(comm);
        if (status == TUTTI_OK)
            status = tutti_comm_select_device_by_position(comm);
        if (status != TUTTI_OK)
            status = tutti_session_raise_fault(session, status);
    }
    return status == TUTTI_OK ? TUTTI_OK : report_behind_requests(comm, "connect", false);
}

/* Ranks that left in different orders would wait for each other. */
static tutti_status check_groups_have_left(const tutti_comm *comm, const char *call)
{
    const int groups = atomic_load(&comm->connected_groups);
    if (groups > 0 && tutti_session_failure(comm->session) == TUTTI_OK)
        return TUTTI_FAIL(
            TUTTI_ERR_ARGUMENT,
            "%s: finalize the groups that were split from this communicator first; %d left", call,
            groups);
    return TUTTI_OK;
}

tutti_status tutti_disconnect(tutti_comm *comm)
{
    TUTTI_TRY(tutti_comm_check_ownership(comm, "disconnect"));
    TUTTI_TRY(check_groups_have_left(comm, "disconnect"));
    if (comm->queue)
        tutti_queue_drain(comm->queue);
    const tutti_status status =
        comm->parent ? tutti_group_leave(comm->group) : tutti_session_leave(comm->session);
    if (comm->parent && !comm->has_left_parent) {
        comm->has_left_parent = true;
        atomic_fetch_sub(&comm->parent->connected_groups, 1);
    }
    return status == TUTTI_OK ? TUTTI_OK : tutti_comm_report(comm, "finalize", 0);
}

tutti_status tutti_init(const char *config, tutti_comm **comm)
{
    TUTTI_TRY(tutti_create(config, comm));
    const tutti_status status = tutti_connect(*comm);
    if (status != TUTTI_OK) {
        release_comm(*comm);
        *comm = NULL;
    }
    return status;
}

tutti_status tutti_finalize(tutti_comm *comm)
{
    if (!comm)
        return TUTTI_OK;
    /* A child leaves it all alone: the sockets are its parent's, and the threads are not here. */
    TUTTI_TRY(tutti_comm_check_ownership(comm, "finalize"));
    TUTTI_TRY(check_groups_have_left(comm, "finalize"));
    const tutti_status status = tutti_disconnect(comm);
    release_comm(comm);
    return status;
}

void tutti_abort(tutti_comm *comm, const char *reason)
{
    const int error = errno;
    if (comm && !is_inherited(comm))
        tutti_session_abort(comm->session, reason);
    errno = error;
}

tutti_status tutti_health(const tutti_comm *comm, int *culprit)
{
    if (culprit)
        *culprit = TUTTI_NO_RANK;
    TUTTI_TRY(tutti_comm_check_ownership(comm, "health"));
    if (tutti_session_failure(comm->session) == TUTTI_OK)
        return TUTTI_OK;
    if (culprit)
        *culprit = tutti_rank_in_group(comm->group, comm->session->cause.culprit);
    return TUTTI_FAIL(comm->session->cause.status, "%s", comm->session->cause.text);
}

int tutti_rank(const tutti_comm *comm)
{
    return comm ? comm->group->rank : -1;
}

int tutti_world_size(const tutti_comm *comm)
{
    return comm ? comm->group->size : -1;
}

const char *tutti_rank_name(const tutti_comm *comm, int rank)
{
    if (!comm || !comm->starts || rank < 0 || rank >= comm->group->size)
        return NULL;
    return comm->session->backend->rank_name(comm->session->state,
                                             tutti_job_rank(comm->group, rank));
}

const char *tutti_setting(const tutti_comm *comm, const char *key)
{
    tutti_key known = comm && key ? tutti_key_named(key) : TUTTI_KEY_COUNT;
    if (known < TUTTI_KEY_COUNT && tutti_key_about(known)->same_as)
        known = tutti_key_named(tutti_key_about(known)->same_as);
    if (known >= TUTTI_KEY_COUNT || tutti_key_about(known)->secret)
        return NULL;
    if (known == TUTTI_KEY_RANK && *comm->rank_text)
        return comm->rank_text;
    if (known == TUTTI_KEY_WORLD_SIZE && *comm->size_text)
        return comm->size_text;
    if (known == TUTTI_KEY_DEVICE && *comm->device_text)
        return comm->device_text;
    return comm->session->config.text[known];
}

tutti_status tutti_print(tutti_comm *comm, const char *text)
{
    TUTTI_TRY(tutti_comm_check_ownership(comm, "print"));
    if (tutti_session_failure(comm->session) == TUTTI_OK) {
        TUTTI_TRY(check_state(comm, "print"));
        if (!text)
            return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "print: the text is NULL");
    }
    if (tutti_session_print(comm->session, text) != TUTTI_OK)
        return report_behind_requests(comm, "print", false);
    return TUTTI_OK;
}
