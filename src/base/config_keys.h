/* The config keys: who takes each, its default, and the values that it accepts. */
#ifndef TUTTI_BASE_CONFIG_KEYS_H
#define TUTTI_BASE_CONFIG_KEYS_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    TUTTI_MOST_CONFIG_BYTES = 64 * 1024,
    TUTTI_MOST_RANKS = 65536,
    TUTTI_MOST_PARTIES = 1024,
    TUTTI_MOST_TASK_BYTES = 63,
    TUTTI_LEAST_WINDOW_BYTES = 64 * 1024
};

typedef enum {
    TUTTI_KEY_BACKEND,
    TUTTI_KEY_ADDRESS,
    TUTTI_KEY_JOB,
    TUTTI_KEY_RANK,
    TUTTI_KEY_WORLD_SIZE,
    TUTTI_KEY_CONNECT_TIMEOUT,
    TUTTI_KEY_TIMEOUT,
    TUTTI_KEY_PEER_TIMEOUT,
    TUTTI_KEY_DEVICE,
    TUTTI_KEY_LOG,
    TUTTI_KEY_CONFIG,
    TUTTI_KEY_TRACKER,
    TUTTI_KEY_TOKEN,
    TUTTI_KEY_BIND,
    TUTTI_KEY_ADVERTISE,
    TUTTI_KEY_PORTS,
    TUTTI_KEY_SHM,
    TUTTI_KEY_CA,
    TUTTI_KEY_CERT,
    TUTTI_KEY_KEY,
    TUTTI_KEY_CRL,
    TUTTI_KEY_SERVER_NAME,
    TUTTI_KEY_PROXY,
    TUTTI_KEY_INSECURE,
    TUTTI_KEY_WINDOW,
    TUTTI_KEY_PARTIES,
    TUTTI_KEY_MIN_PARTIES,
    TUTTI_KEY_JOIN_GRACE,
    TUTTI_KEY_SECURE_AGGREGATION,
    TUTTI_KEY_PEERS,
    TUTTI_KEY_FRACTION_BITS,
    TUTTI_KEY_REVEAL_TO_PEERS,
    TUTTI_KEY_LISTEN,
    TUTTI_KEY_PROTOCOL,
    TUTTI_KEY_AUDIT,
    TUTTI_KEY_METRICS,
    TUTTI_KEY_DMLC_TASK_ID,
    /* XGBoost's names for other keys. A config that has been read holds none of these. */
    TUTTI_KEY_DMLC_COMMUNICATOR,
    TUTTI_KEY_DMLC_TIMEOUT,
    TUTTI_KEY_DMLC_TRACKER_URI,
    TUTTI_KEY_DMLC_TRACKER_PORT,
    TUTTI_KEY_FEDERATED_ADDRESS,
    TUTTI_KEY_FEDERATED_WORLD_SIZE,
    TUTTI_KEY_FEDERATED_RANK,
    TUTTI_KEY_FEDERATED_CA,
    TUTTI_KEY_FEDERATED_CERT,
    TUTTI_KEY_FEDERATED_KEY,
    TUTTI_KEY_IGNORED,
    TUTTI_KEY_COUNT,
    TUTTI_FIRST_ALIAS = TUTTI_KEY_DMLC_COMMUNICATOR
} tutti_key;

enum { TUTTI_BACKEND_SOCKET, TUTTI_BACKEND_FEDERATED };
enum { TUTTI_TRACKER_EMBEDDED, TUTTI_TRACKER_EXTERNAL };
enum { TUTTI_DEVICE_AUTO = -1 };

typedef enum {
    TUTTI_VALUE_TEXT,
    TUTTI_VALUE_NAME,
    TUTTI_VALUE_PATH,
    TUTTI_VALUE_WHOLE,
    TUTTI_VALUE_DURATION,
    TUTTI_VALUE_BYTES,
    TUTTI_VALUE_SWITCH,
    TUTTI_VALUE_CHOICE,
    TUTTI_VALUE_DEVICE, /* the number is an ordinal, or TUTTI_DEVICE_AUTO */
    TUTTI_VALUE_HOST,
    TUTTI_VALUE_HOST_AND_PORT,
    TUTTI_VALUE_HOST_MAYBE_PORT,
    TUTTI_VALUE_LISTENER,
    TUTTI_VALUE_PORT_RANGE, /* the number is LOW << 16 | HIGH */
    TUTTI_VALUE_NAMES       /* the number is how many */
} tutti_value_kind;

typedef enum {
    TUTTI_FOR_SOCKET_RANK = 1,
    TUTTI_FOR_PARTY = 2,
    TUTTI_FOR_TRACKER = 4,
    TUTTI_FOR_AGGREGATOR = 8,
    TUTTI_FOR_RANKS = TUTTI_FOR_SOCKET_RANK | TUTTI_FOR_PARTY,
    TUTTI_FOR_SERVERS = TUTTI_FOR_TRACKER | TUTTI_FOR_AGGREGATOR,
    TUTTI_FOR_SOCKETS = TUTTI_FOR_SOCKET_RANK | TUTTI_FOR_TRACKER,
    TUTTI_FOR_FEDERATION = TUTTI_FOR_PARTY | TUTTI_FOR_AGGREGATOR,
    TUTTI_FOR_ALL = TUTTI_FOR_RANKS | TUTTI_FOR_SERVERS
} tutti_audience;

typedef struct {
    const char *name;
    tutti_value_kind kind;
    tutti_audience audience;
    const char *fallback;           /* the default, or NULL */
    const char *federated_fallback; /* where that backend's default differs */
    const char *choices;            /* "a|b|c", numbered from 0 */
    const char *same_as;            /* the key that an alias hands its value to */
    int64_t least, most;
    bool may_be_empty; /* which then means unset */
    bool protects;     /* a backend that lacks it must not ignore it */
    bool secret;
} tutti_key_info;

const tutti_key_info *tutti_key_about(tutti_key key);

/* TUTTI_KEY_COUNT if there is none. */
tutti_key tutti_key_named(const char *name);
tutti_key tutti_key_nearest(const char *name);

/* Checks a value and gives its number. It may rewrite `text`, never longer, in its usual form. */
TUTTI_MUST_USE tutti_status tutti_key_parse(tutti_key key, char *text, int64_t *number);

/* Positions in a list that tutti_key_parse accepted, such as "a,b,c". */
int tutti_names_find(const char *names, const char *name);
bool tutti_names_get(const char *names, int position, char *name, size_t capacity);

#endif
