/* Makes keys and certificates. */
#ifndef TUTTI_FEDERATED_PKI_ISSUE_H
#define TUTTI_FEDERATED_PKI_ISSUE_H

#include "federated/pki/identity.h"

typedef struct {
    EVP_PKEY *key;
    X509 *cert;
} tutti_credential;

typedef struct {
    const char *name; /* an aggregator's is the host name or address that parties dial */
    tutti_certificate_role role;
    long from_s, until_s; /* counted from now */
} tutti_terms;

/* A new P-256 key and its certificate, signed by `issuer`, or by itself if that is NULL. The caller
 * frees `made` whether or not this succeeds. */
TUTTI_MUST_USE tutti_status tutti_credential_issue(const tutti_credential *issuer,
                                                   const tutti_terms *terms,
                                                   tutti_credential *made);
void tutti_credential_free(tutti_credential *credential);

/* Writes PEM. The key stays unwritten if `key_fd` is -1. */
TUTTI_MUST_USE tutti_status tutti_credential_write(const tutti_credential *credential, int cert_fd,
                                                   int key_fd);

#endif
