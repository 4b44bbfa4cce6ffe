/* The in-cluster backend. Ranks meet at a tracker, then talk over TCP and shared memory. */
#ifndef TUTTI_SOCKET_SOCKET_H
#define TUTTI_SOCKET_SOCKET_H

#include "base/backend.h"

extern const tutti_backend tutti_socket_backend;
extern const tutti_server_backend tutti_tracker_backend;

#endif
