/* The files that `ca`, `cert` and `key` name. gRPC reports every fault in them as a failure to
 * connect, so they are checked here first. */
#ifndef TUTTI_FEDERATED_PKI_IDENTITY_H
#define TUTTI_FEDERATED_PKI_IDENTITY_H

#include "base/config.h"

#include <openssl/types.h>

typedef enum {
    TUTTI_ROLE_PARTY,
    TUTTI_ROLE_AGGREGATOR,
    TUTTI_ROLE_AUTHORITY
} tutti_certificate_role;

typedef struct {
    char *ca, *cert, *key; /* PEM text */
    SSL_CTX *context;      /* holds the same */
} tutti_identity;

/* Takes a zeroed identity, which the caller frees whether or not this succeeds. */
TUTTI_MUST_USE tutti_status tutti_identity_load(const tutti_config *config,
                                                tutti_certificate_role role,
                                                tutti_identity *identity);
void tutti_identity_free(tutti_identity *identity);

/* Why a party's certificate does not pass against its own `ca`, or NULL if it does. That is only a
 * hint, as the aggregator may trust other CAs. */
const char *tutti_identity_flaw(const tutti_identity *identity);

/* The oldest error in this thread's OpenSSL queue, which it empties. */
const char *tutti_take_tls_error(void);

#endif
