/* The tracker: where ranks meet, and where a job's end is decided. It carries no payload. */
#ifndef TUTTI_SOCKET_TRACKER_TRACKER_H
#define TUTTI_SOCKET_TRACKER_TRACKER_H

#include "base/backend.h"

typedef struct tutti_tracker tutti_tracker;

/* Prepares a tracker for the one job of rank 0, whose end of a connection to it is *fd. If the port
 * cannot be had, errno holds the cause. The caller stops *tracker even if this fails. */
TUTTI_MUST_USE tutti_status tutti_tracker_embed(const tutti_config *config, tutti_tracker **tracker,
                                                int *fd);

/* Starts an embedded tracker, once rank 0 has written its request to join. */
TUTTI_MUST_USE tutti_status tutti_tracker_launch(tutti_tracker *tracker);

/* Ends the jobs, spends a moment delivering that, and frees the tracker. Accepts NULL. */
void tutti_tracker_stop(tutti_tracker *tracker);

#endif
