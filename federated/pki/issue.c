#include "federated/pki/issue.h"

#include "base/address.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

static bool add_extension(X509 *cert, X509 *issuer, int kind, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, cert, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, kind, value);
    const bool added = extension && X509_add_ext(cert, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool add_role(X509 *cert, X509 *issuer, const tutti_terms *terms)
{
    const bool signs = terms->role == TUTTI_ROLE_AUTHORITY;
    const bool serves = terms->role == TUTTI_ROLE_AGGREGATOR;
    const tutti_phrase host =
        tutti_make_phrase("%s:%s", tutti_host_is_numeric(terms->name) ? "IP" : "DNS", terms->name);
    return add_extension(cert, issuer, NID_basic_constraints,
                         signs ? "critical,CA:TRUE" : "critical,CA:FALSE") &&
           add_extension(cert, issuer, NID_key_usage,
                         signs ? "critical,keyCertSign,cRLSign" : "critical,digitalSignature") &&
           add_extension(cert, issuer, NID_subject_key_identifier, "hash") &&
           add_extension(cert, issuer, NID_authority_key_identifier, "keyid") &&
           (signs ||
            add_extension(cert, issuer, NID_ext_key_usage, serves ? "serverAuth" : "clientAuth")) &&
           (!serves || add_extension(cert, issuer, NID_subject_alt_name, host.text));
}

tutti_status tutti_credential_issue(const tutti_credential *issuer, const tutti_terms *terms,
                                    tutti_credential *made)
{
    uint64_t serial;
    X509 *cert = made->cert = X509_new();
    made->key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    issuer = issuer ? issuer : made;
    if (cert && made->key && RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
        X509_set_version(cert, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(cert), serial | 1) &&
        X509_gmtime_adj(X509_getm_notBefore(cert), terms->from_s) &&
        X509_gmtime_adj(X509_getm_notAfter(cert), terms->until_s) &&
        X509_NAME_add_entry_by_NID(X509_get_subject_name(cert), NID_commonName, MBSTRING_UTF8,
                                   (const unsigned char *)terms->name, -1, -1, 0) &&
        X509_set_issuer_name(cert, X509_get_subject_name(issuer->cert)) &&
        X509_set_pubkey(cert, made->key) && add_role(cert, issuer->cert, terms) &&
        X509_sign(cert, issuer->key, EVP_sha256()))
        return TUTTI_OK;
    return TUTTI_FAIL(TUTTI_ERR_CONFIG, "cannot make a certificate for '%s': %s", terms->name,
                      tutti_take_tls_error());
}

void tutti_credential_free(tutti_credential *credential)
{
    X509_free(credential->cert);
    EVP_PKEY_free(credential->key);
    *credential = (tutti_credential){0};
}

tutti_status tutti_credential_write(const tutti_credential *credential, int cert_fd, int key_fd)
{
    BIO *cert = BIO_new_fd(cert_fd, BIO_NOCLOSE);
    BIO *key = BIO_new_fd(key_fd, BIO_NOCLOSE);
    const bool written =
        cert && key && PEM_write_bio_X509(cert, credential->cert) &&
        (key_fd < 0 || PEM_write_bio_PrivateKey(key, credential->key, NULL, NULL, 0, NULL, NULL));
    BIO_free(key);
    BIO_free(cert);
    return written ? TUTTI_OK
                   : TUTTI_FAIL(TUTTI_ERR_CONFIG, "cannot write a certificate: %s",
                                tutti_take_tls_error());
}
