/* Reading certificates, keys and revocation lists, and what they say. */
#ifndef TUTTI_FEDERATED_PKI_CERTIFICATE_H
#define TUTTI_FEDERATED_PKI_CERTIFICATE_H

#include "base/address.h"
#include "base/log.h"

#include <openssl/x509.h>

enum { TUTTI_MOST_PEM_BYTES = 16 << 20, TUTTI_DAY_S = 24 * 3600 };

typedef enum {
    TUTTI_ROLE_PARTY,
    TUTTI_ROLE_AGGREGATOR,
    TUTTI_ROLE_AUTHORITY
} tutti_certificate_role;

typedef STACK_OF(X509) tutti_certificates;
typedef STACK_OF(X509_CRL) tutti_crls;

/* Call before all other use of OpenSSL. gRPC's threads may still be ending as the process exits,
 * and OpenSSL's exit handler would free what they free too. Only the first use can leave that
 * handler out. */
void tutti_start_openssl(void);

/* Each needs at least one, and names the file at `path` if it fails. The caller frees the result
 * whether or not it succeeds. */
TUTTI_MUST_USE tutti_status tutti_parse_certificates(const char *pem, const char *path,
                                                     tutti_certificates **certificates);
TUTTI_MUST_USE tutti_status tutti_parse_crls(const char *pem, const char *path, tutti_crls **crls);
TUTTI_MUST_USE tutti_status tutti_parse_key(const char *pem, const char *path, EVP_PKEY **key);

void tutti_certificates_free(tutti_certificates *certificates);
void tutti_crls_free(tutti_crls *crls);
/* Wipes it first. Accepts NULL. */
void tutti_secret_text_free(char *text);

/* The subject's one common name. TUTTI_ERR_AUTH, and an empty name, if it has none or several. */
TUTTI_MUST_USE tutti_status tutti_certificate_name(const X509 *cert, char name[TUTTI_NAME_BYTES]);
tutti_phrase tutti_spell_in_hex(const unsigned char *bytes, size_t nbytes);
/* In hexadecimal. The fingerprint is the SHA-256 of the DER form. */
tutti_phrase tutti_certificate_fingerprint(const X509 *cert);
tutti_phrase tutti_certificate_serial(const X509 *cert);
tutti_phrase tutti_describe_date(const ASN1_TIME *time);
int64_t tutti_seconds_until(const ASN1_TIME *time);

/* Logs a warning if it has less than 30 days left. `what` is as in "the certificate of zurich". */
void tutti_warn_of_expiry(tutti_verbosity verbosity, const X509 *cert, const char *what);

/* TUTTI_ERR_AUTH if a list revokes one of the certificates. `crls` may be NULL. */
TUTTI_MUST_USE tutti_status tutti_check_revocation(const tutti_crls *crls,
                                                   const tutti_certificates *path,
                                                   const char *what);
/* The certificate that signed the list, or NULL. */
const X509 *tutti_crl_signer(X509_CRL *crl, const tutti_certificates *candidates);
/* Refuses `fresh` if it takes back any list in `old` whose signer is among `authorities`. */
TUTTI_MUST_USE tutti_status tutti_check_crls_are_no_older(const tutti_crls *fresh,
                                                          const tutti_crls *old,
                                                          const tutti_certificates *authorities);

/* The oldest error in this thread's OpenSSL queue, which it empties. */
const char *tutti_take_tls_error(void);

#endif
