#ifndef TUTTI_API_COMM_H
#define TUTTI_API_COMM_H

#include "device/stage.h"

typedef struct tutti_queue tutti_queue;

struct tutti_comm {
    tutti_session *session; /* owned by the communicator that has no parent */
    tutti_group *group;
    tutti_queue *queue;
    tutti_comm *parent;
    atomic_int holds; /* the user's, and one for each group that is split from it */
    atomic_int connected_groups;
    bool has_left_parent;
    unsigned fork_generation;
    size_t *starts; /* room for the layouts of two sets of counts, once connected */
    char rank_text[8], size_text[8], device_text[12];
    tutti_stage stage;
    tutti_phrase failed_call; /* where the caller first met the failure */
};

/* For one whose group has just got its ranks. */
TUTTI_MUST_USE tutti_status tutti_comm_take_place(tutti_comm *comm);

/* Refuses NULL, and a forked child. */
TUTTI_MUST_USE tutti_status tutti_comm_check_ownership(const tutti_comm *comm, const char *call);
/* Refuses a communicator that cannot make a call now. The first waits for its requests. */
TUTTI_MUST_USE tutti_status tutti_comm_check(tutti_comm *comm, const char *call);
TUTTI_MUST_USE tutti_status tutti_comm_check_without_waiting(tutti_comm *comm, const char *call);

/* Makes the job's failure this thread's last error, and returns its status. */
tutti_status tutti_comm_report(tutti_comm *comm, const char *call, uint64_t number);

/* Ends the call that was entered last. */
static inline tutti_status tutti_comm_conclude_call(tutti_comm *comm, const char *name,
                                                    tutti_status status)
{
    if (status != TUTTI_OK)
        return tutti_comm_report(comm, name, comm->group->history.current.number);
    tutti_history_finish(&comm->group->history);
    return TUTTI_OK;
}

/* collectives.c, in steps: for requests, and for a binding that must know a call's sizes before it
 * has buffers. */

/* The arguments that become a collective's layouts. */
typedef struct {
    size_t count;
    const size_t *counts, *recv_counts;
} tutti_block_counts;

/* Checks all but the buffers, and fills in the layouts. The communicator has passed its check. */
TUTTI_MUST_USE tutti_status tutti_comm_lay_out_call(tutti_comm *comm, tutti_collective *call,
                                                    const tutti_block_counts *given);
/* The call takes its number, so that ranks which did make it never get the next call's data. */
tutti_status tutti_comm_refuse_call(tutti_comm *comm, const char *name, tutti_status status);
/* Checks everything, and finds where the buffers are. */
TUTTI_MUST_USE tutti_status tutti_comm_prepare_call(tutti_comm *comm, tutti_collective *call,
                                                    const tutti_block_counts *given,
                                                    tutti_placement *placement);
/* For a call that could not be prepared: refuses it, or ends the job. */
tutti_status tutti_comm_give_up_call(tutti_comm *comm, const char *name, tutti_status status);
/* Enters, runs and concludes a prepared call. */
TUTTI_MUST_USE tutti_status tutti_comm_run_call(tutti_comm *comm, const tutti_collective *call,
                                                const tutti_placement *placement);
/* A whole public collective. */
TUTTI_MUST_USE tutti_status tutti_comm_make_call(tutti_comm *comm, tutti_collective *call,
                                                 const tutti_block_counts *given);

/* device.c. A communicator keeps the first GPU that it gets. */

/* Before it connects: the ordinal in `device`, or without that key, this thread's GPU. */
TUTTI_MUST_USE tutti_status tutti_comm_select_given_device(tutti_comm *comm);
/* Once it is connected, for device=auto. */
TUTTI_MUST_USE tutti_status tutti_comm_select_device_by_position(tutti_comm *comm);
/* Takes this thread's GPU, if it has one. */
void tutti_comm_adopt_device(tutti_comm *comm);

const tutti_backend *tutti_backend_for(const tutti_config *config);
const tutti_server_backend *tutti_server_backend_for(const tutti_config *config);

#endif
