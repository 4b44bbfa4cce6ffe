#include "federated/pki/identity.h"

#include "base/file.h"
#include "base/text.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PEM_BYTES = 4 << 20 };

const char *tutti_take_tls_error(void)
{
    const char *reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    return reason ? reason : "no reason given";
}

static tutti_status read_pem_file(const tutti_config *config, tutti_key key, char **text)
{
    const tutti_status status = tutti_read_text_file(config->text[key], MOST_PEM_BYTES, text);
    return status == TUTTI_OK
               ? status
               : TUTTI_FAIL(status, "%s: %s", tutti_key_about(key)->name, tutti_last_error());
}

/* Without this, OpenSSL would ask for a passphrase on the terminal. */
static int decline_passphrase(char *buffer, int capacity, int writing, void *asked)
{
    (void)capacity, (void)writing;
    *buffer = '\0';
    *(bool *)asked = true;
    return -1;
}

static tutti_status load_certificates(const tutti_config *config, tutti_key key, const char *pem,
                                      SSL_CTX *context)
{
    BIO *input = BIO_new_mem_buf(pem, -1);
    bool asked;
    bool usable = true;
    int count = 0;
    for (X509 *cert;
         usable && input && (cert = PEM_read_bio_X509(input, NULL, decline_passphrase, &asked));
         count++) {
        if (key == TUTTI_KEY_CA)
            usable = X509_STORE_add_cert(SSL_CTX_get_cert_store(context), cert);
        else
            usable = count == 0 ? SSL_CTX_use_certificate(context, cert)
                                : SSL_CTX_add1_chain_cert(context, cert);
        X509_free(cert);
    }
    BIO_free(input);
    if (usable && count > 0 && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE) {
        ERR_clear_error();
        return TUTTI_OK;
    }
    return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s: '%s' holds no usable PEM certificate (%s)",
                      tutti_key_about(key)->name, config->text[key], tutti_take_tls_error());
}

static tutti_status load_private_key(const tutti_config *config, const tutti_identity *identity)
{
    const char *path = config->text[TUTTI_KEY_KEY];
    bool encrypted = false;
    BIO *input = BIO_new_mem_buf(identity->key, -1);
    EVP_PKEY *key =
        input ? PEM_read_bio_PrivateKey(input, NULL, decline_passphrase, &encrypted) : NULL;
    const bool found = key != NULL;
    const bool fits =
        found && X509_check_private_key(SSL_CTX_get0_certificate(identity->context), key) == 1 &&
        SSL_CTX_use_PrivateKey(identity->context, key) == 1;
    EVP_PKEY_free(key);
    BIO_free(input);
    ERR_clear_error();
    if (!found)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "key: '%s' %s", path,
                          encrypted ? "has a passphrase, which tutti cannot ask for"
                                    : "holds no PEM private key");
    if (!fits)
        return TUTTI_FAIL(TUTTI_ERR_AUTH, "the key '%s' does not match the certificate '%s'", path,
                          config->text[TUTTI_KEY_CERT]);
    return TUTTI_OK;
}

static tutti_phrase describe_date(const ASN1_TIME *time)
{
    struct tm date = {0};
    ASN1_TIME_to_tm(time, &date);
    return tutti_make_phrase("%04d-%02d-%02d %02d:%02d UTC", date.tm_year + 1900, date.tm_mon + 1,
                             date.tm_mday, date.tm_hour, date.tm_min);
}

static tutti_status check_own_certificate(const char *path, X509 *cert, tutti_certificate_role role)
{
    const bool serves = role == TUTTI_ROLE_AGGREGATOR;
    if (X509_cmp_current_time(X509_get0_notAfter(cert)) < 0)
        return TUTTI_FAIL(TUTTI_ERR_AUTH, "the certificate '%s' expired on %s; have it renewed",
                          path, describe_date(X509_get0_notAfter(cert)).text);
    if (X509_cmp_current_time(X509_get0_notBefore(cert)) > 0)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the certificate '%s' is not valid before %s; check this host's clock",
                          path, describe_date(X509_get0_notBefore(cert)).text);
    if (X509_check_purpose(cert, serves ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT, 0) !=
        1)
        return TUTTI_FAIL(
            TUTTI_ERR_AUTH,
            "the certificate '%s' is not for a TLS %s; it needs the extended key usage %s", path,
            serves ? "server" : "client", serves ? "serverAuth" : "clientAuth");
    return TUTTI_OK;
}

tutti_status tutti_identity_load(const tutti_config *config, tutti_certificate_role role,
                                 tutti_identity *identity)
{
    TUTTI_TRY(read_pem_file(config, TUTTI_KEY_CA, &identity->ca));
    TUTTI_TRY(read_pem_file(config, TUTTI_KEY_CERT, &identity->cert));
    TUTTI_TRY(read_pem_file(config, TUTTI_KEY_KEY, &identity->key));
    identity->context = SSL_CTX_new(TLS_client_method());
    if (!identity->context)
        return TUTTI_FAIL(TUTTI_ERR_MEMORY, "cannot set up TLS: %s", tutti_take_tls_error());
    ERR_clear_error();
    TUTTI_TRY(load_certificates(config, TUTTI_KEY_CA, identity->ca, identity->context));
    TUTTI_TRY(load_certificates(config, TUTTI_KEY_CERT, identity->cert, identity->context));
    TUTTI_TRY(load_private_key(config, identity));
    return check_own_certificate(config->text[TUTTI_KEY_CERT],
                                 SSL_CTX_get0_certificate(identity->context), role);
}

void tutti_identity_free(tutti_identity *identity)
{
    if (identity->key)
        OPENSSL_cleanse(identity->key, strlen(identity->key));
    free(identity->key);
    free(identity->cert);
    free(identity->ca);
    SSL_CTX_free(identity->context);
}

const char *tutti_identity_flaw(const tutti_identity *identity)
{
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(identity->context, &chain);
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    const char *flaw = NULL;
    if (check &&
        X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(identity->context),
                            SSL_CTX_get0_certificate(identity->context), chain) == 1 &&
        X509_verify_cert(check) != 1)
        flaw = X509_verify_cert_error_string(X509_STORE_CTX_get_error(check));
    X509_STORE_CTX_free(check);
    ERR_clear_error();
    return flaw;
}
