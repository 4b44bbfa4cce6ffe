/* The settings of a rank or a server, checked and with their defaults filled in. */
#ifndef TUTTI_BASE_CONFIG_H
#define TUTTI_BASE_CONFIG_H

#include "base/config_keys.h"
#include "base/log.h"

typedef struct {
    char *text[TUTTI_KEY_COUNT];     /* NULL where unset */
    int64_t number[TUTTI_KEY_COUNT]; /* a count, milliseconds, bytes, a switch or a choice */
    bool from_file[TUTTI_KEY_COUNT];
    bool has_dmlc_tracker; /* `address` came from dmlc_tracker_uri */
} tutti_config;

typedef struct {
    int64_t connect_timeout_ms, timeout_ms, peer_timeout_ms; /* each off at 0 */
} tutti_clocks;

/* These four fill a zeroed config, which the caller frees whether or not they succeed. */

/* One string and the file that it names, with no defaults and no check across keys. */
TUTTI_MUST_USE tutti_status tutti_config_read(const char *text, tutti_config *config);
/* The string over TUTTI_CONFIG, over a launcher's variables. */
TUTTI_MUST_USE tutti_status tutti_config_for_rank(const char *text, tutti_config *config);
TUTTI_MUST_USE tutti_status tutti_config_for_server(const char *text, tutti_config *config);
/* A server's config, with what its `config` file says now. */
TUTTI_MUST_USE tutti_status tutti_config_reread(const tutti_config *old, tutti_config *config);
void tutti_config_free(tutti_config *config);

/* Checks `value`, and replaces what the key held. */
TUTTI_MUST_USE tutti_status tutti_config_set(tutti_config *config, tutti_key key,
                                             const char *value);

/* Carries secure_aggregation=on over from TUTTI_CONFIG, which binds every federated rank. */
TUTTI_MUST_USE tutti_status tutti_config_obey_environment(tutti_config *config);

static inline int tutti_config_int(const tutti_config *config, tutti_key key, int if_unset)
{
    return config->text[key] ? (int)config->number[key] : if_unset;
}

static inline bool tutti_config_is_federated(const tutti_config *config)
{
    return config->number[TUTTI_KEY_BACKEND] == TUTTI_BACKEND_FEDERATED;
}

static inline tutti_verbosity tutti_config_verbosity(const tutti_config *config)
{
    return (tutti_verbosity)config->number[TUTTI_KEY_LOG];
}

static inline tutti_clocks tutti_config_clocks(const tutti_config *config)
{
    return (tutti_clocks){config->number[TUTTI_KEY_CONNECT_TIMEOUT],
                          config->number[TUTTI_KEY_TIMEOUT],
                          config->number[TUTTI_KEY_PEER_TIMEOUT]};
}

#endif
