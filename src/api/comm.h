#ifndef TUTTI_API_COMM_H
#define TUTTI_API_COMM_H

#include "device/stage.h"

struct tutti_comm {
    tutti_session session;
    unsigned fork_generation;
    size_t *starts; /* room for the layouts of two sets of counts, once connected */
    char rank_text[8], size_text[8], device_text[12];
    tutti_stage stage;
    tutti_phrase failed_call; /* where the caller first met the failure */
};

/* Refuses a communicator that cannot make a call now. */
TUTTI_MUST_USE tutti_status tutti_comm_check(tutti_comm *comm, const char *call);

/* Makes the job's failure this thread's last error, and returns its status. */
tutti_status tutti_comm_report(tutti_comm *comm, const char *call, uint64_t number);

/* collectives.c, in steps, for a binding that must know a call's sizes before it has buffers. */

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
