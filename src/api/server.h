/* What the tutti program asks of a server beyond the public interface. */
#ifndef TUTTI_API_SERVER_H
#define TUTTI_API_SERVER_H

#include "base/backend.h"

/* The rank at fault in the job that ended last, or -1. */
int tutti_server_last_culprit(tutti_server *server);

void tutti_server_advise(tutti_server *server, tutti_advice advice);

#endif
