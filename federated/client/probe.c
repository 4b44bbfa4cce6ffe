#include "federated/client/probe.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>

typedef enum { PROBE_PASSED, PROBE_SILENCE, PROBE_HANG_UP, PROBE_TLS_ERROR } probe_result;

static int read_one_byte(SSL *tls)
{
    char byte;
    return SSL_read(tls, &byte, 1);
}

static probe_result drive_tls(SSL *tls, int (*step)(SSL *), const tutti_patience *patience)
{
    for (;;) {
        ERR_clear_error();
        const int result = step(tls);
        const int error = SSL_get_error(tls, result);
        if (result > 0)
            return PROBE_PASSED;
        if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE)
            return error == SSL_ERROR_SSL &&
                           ERR_GET_REASON(ERR_peek_error()) != SSL_R_UNEXPECTED_EOF_WHILE_READING
                       ? PROBE_TLS_ERROR
                       : PROBE_HANG_UP;
        if (!tutti_await_fd(SSL_get_fd(tls), error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT,
                            patience))
            return PROBE_SILENCE;
    }
}

static tutti_status blame_server_certificate(const tutti_config *config, const char *name,
                                             long flaw)
{
    if (flaw == X509_V_ERR_HOSTNAME_MISMATCH || flaw == X509_V_ERR_IP_ADDRESS_MISMATCH)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the aggregator's certificate does not carry the name '%s'; dial a name "
                          "that it carries, or set server_name",
                          name);
    return TUTTI_FAIL(TUTTI_ERR_AUTH,
                      "the aggregator's certificate is not trusted by the CA in '%s': %s",
                      config->text[TUTTI_KEY_CA], X509_verify_cert_error_string(flaw));
}

static tutti_status blame_own_certificate(const tutti_config *config,
                                          const tutti_identity *identity)
{
    const char *flaw = tutti_identity_flaw(identity);
    if (flaw)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the aggregator refused the certificate '%s', which does not come from "
                          "the CA in '%s': %s",
                          config->text[TUTTI_KEY_CERT], config->text[TUTTI_KEY_CA], flaw);
    return TUTTI_FAIL(TUTTI_ERR_AUTH,
                      "the aggregator refused the certificate '%s'; check that its ca holds the CA "
                      "that signed it",
                      config->text[TUTTI_KEY_CERT]);
}

static tutti_status probe_with_identity(SSL *tls, const tutti_config *config, const char *name,
                                        const tutti_identity *identity,
                                        const tutti_patience *patience)
{
    SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
    if (tutti_host_is_numeric(name))
        X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name);
    else if (SSL_set1_host(tls, name))
        SSL_set_tlsext_host_name(tls, name);
    probe_result result = drive_tls(tls, SSL_connect, patience);
    if (SSL_get_verify_result(tls) != X509_V_OK)
        return blame_server_certificate(config, name, SSL_get_verify_result(tls));
    const bool met_server = SSL_get0_peer_certificate(tls) != NULL;
    if (result == PROBE_TLS_ERROR && !met_server)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the TLS handshake with %s failed (%s); it may be no aggregator, or one "
                          "with insecure=on",
                          config->text[TUTTI_KEY_ADDRESS], tutti_take_tls_error());
    /* TLS 1.3 judges the client after the handshake. An HTTP/2 server that is content speaks. */
    if (result == PROBE_PASSED)
        result = drive_tls(tls, read_one_byte, patience);
    if (result == PROBE_PASSED)
        return TUTTI_OK;
    if (result == PROBE_SILENCE)
        return TUTTI_FAIL(TUTTI_ERR_NETWORK, "it takes the connection, but does not answer");
    if (!met_server)
        return TUTTI_FAIL(TUTTI_ERR_NETWORK,
                          "it hangs up before the TLS handshake; a tracker needs backend=socket");
    return blame_own_certificate(config, identity);
}

static tutti_status probe_without_identity(SSL *tls, const tutti_patience *patience)
{
    drive_tls(tls, SSL_connect, patience);
    if (SSL_get0_peer_certificate(tls))
        return TUTTI_FAIL(
            TUTTI_ERR_AUTH,
            "the aggregator requires mutual TLS; replace insecure=on with ca, cert and key");
    return TUTTI_OK;
}

tutti_status tutti_probe_aggregator(const tutti_config *config, const tutti_identity *identity,
                                    const tutti_patience *patience)
{
    tutti_endpoint at;
    int fd;
    tutti_parse_endpoint(config->text[TUTTI_KEY_ADDRESS], &at);
    TUTTI_TRY(tutti_dial(at.host, at.port, patience, &fd));
    const char *name =
        config->text[TUTTI_KEY_SERVER_NAME] ? config->text[TUTTI_KEY_SERVER_NAME] : at.host;
    SSL_CTX *anonymous = identity ? NULL : SSL_CTX_new(TLS_client_method());
    SSL *tls = SSL_new(identity ? identity->context : anonymous);
    tutti_status status;
    if (!tls || !SSL_set_fd(tls, fd) ||
        SSL_set_alpn_protos(tls, (const unsigned char *)"\2h2", 3) != 0)
        status = TUTTI_OUT_OF_MEMORY();
    else if (identity)
        status = probe_with_identity(tls, config, name, identity, patience);
    else
        status = probe_without_identity(tls, patience);
    SSL_free(tls);
    SSL_CTX_free(anonymous);
    ERR_clear_error();
    tutti_hang_up(&fd);
    return status;
}
