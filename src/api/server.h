/* What the tutti program asks of a server beyond the public interface. */
#ifndef TUTTI_API_SERVER_H
#define TUTTI_API_SERVER_H

#include "tutti.h"

/* The rank at fault in the job that ended last, or -1. */
int tutti_server_last_culprit(tutti_server *server);

#endif
