/* Finds out why a stream did not come up, on a connection of its own. gRPC reports a refused
 * certificate and a server that is not there yet in the same words. */
#ifndef TUTTI_FEDERATED_CLIENT_PROBE_H
#define TUTTI_FEDERATED_CLIENT_PROBE_H

#include "base/net.h"
#include "federated/pki/identity.h"

/* TUTTI_OK if it finds nothing wrong, TUTTI_ERR_NETWORK for what may pass with time, and
 * TUTTI_ERR_AUTH for what will not. `identity` is NULL for plain text. Call it with SIGPIPE
 * blocked. */
TUTTI_MUST_USE tutti_status tutti_probe_aggregator(const tutti_config *config,
                                                   const tutti_identity *identity,
                                                   const tutti_patience *patience);

#endif
