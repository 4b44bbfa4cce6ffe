#ifndef TUTTI_API_COMM_H
#define TUTTI_API_COMM_H

#include "job/session.h"

struct tutti_comm {
    tutti_session session;
    unsigned fork_generation;
    size_t *starts; /* room for the layouts of two sets of counts, once connected */
    char rank_text[8], size_text[8];
    tutti_phrase failed_call; /* where the caller first met the failure */
};

/* Refuses a communicator that cannot make a call now. */
TUTTI_MUST_USE tutti_status tutti_comm_check(tutti_comm *comm, const char *call);

/* Makes the job's failure this thread's last error, and returns its status. */
tutti_status tutti_comm_report(tutti_comm *comm, const char *call, uint64_t number);

const tutti_backend *tutti_backend_for(const tutti_config *config);
const tutti_server_backend *tutti_server_backend_for(const tutti_config *config);

#endif
