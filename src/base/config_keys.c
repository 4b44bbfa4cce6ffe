#include "base/config_keys.h"

#include "base/address.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define KEY(key, spelling, value, who, ...)                                                        \
    [TUTTI_KEY_##key] = {                                                                          \
        .name = spelling, .kind = TUTTI_VALUE_##value, .audience = TUTTI_FOR_##who, __VA_ARGS__}

static const tutti_key_info key_table[TUTTI_KEY_COUNT] = {
    KEY(BACKEND, "backend", CHOICE, ALL, .choices = "socket|federated", .fallback = "socket"),
    KEY(ADDRESS, "address", HOST_AND_PORT, RANKS, ),
    KEY(JOB, "job", NAME, RANKS, .fallback = "default"),
    KEY(RANK, "rank", WHOLE, RANKS, .most = TUTTI_MOST_RANKS - 1),
    KEY(WORLD_SIZE, "world_size", WHOLE, ALL, .least = 1, .most = TUTTI_MOST_RANKS),
    KEY(CONNECT_TIMEOUT, "connect_timeout", DURATION, ALL, .fallback = "5m",
        .federated_fallback = "30m"),
    KEY(TIMEOUT, "timeout", DURATION, ALL, .fallback = "30m", .federated_fallback = "24h"),
    KEY(PEER_TIMEOUT, "peer_timeout", DURATION, ALL, .fallback = "30s", .federated_fallback = "2m"),
    KEY(DEVICE, "device", DEVICE, RANKS, ),
    KEY(LOG, "log", CHOICE, ALL, .choices = "off|error|warn|info|debug", .fallback = "warn"),
    KEY(CONFIG, "config", PATH, ALL, ),
    KEY(TRACKER, "tracker", CHOICE, SOCKET_RANK, .choices = "embedded|external",
        .fallback = "embedded"),
    KEY(TOKEN, "token", NAME, SOCKETS, .protects = true, .secret = true),
    KEY(BIND, "bind", HOST, SOCKET_RANK, ),
    KEY(ADVERTISE, "advertise", HOST_MAYBE_PORT, SOCKET_RANK | TUTTI_FOR_SERVERS, ),
    KEY(PORTS, "ports", PORT_RANGE, SOCKET_RANK, ),
    KEY(SHM, "shm", SWITCH, SOCKET_RANK, .fallback = "on"),
    KEY(CA, "ca", PATH, FEDERATION, .protects = true),
    KEY(CERT, "cert", PATH, FEDERATION, .protects = true),
    KEY(KEY, "key", PATH, FEDERATION, .protects = true),
    KEY(CRL, "crl", PATH, FEDERATION, .protects = true),
    KEY(SERVER_NAME, "server_name", HOST, PARTY, ),
    KEY(PROXY, "proxy", TEXT, PARTY, .secret = true),
    KEY(INSECURE, "insecure", SWITCH, FEDERATION, .fallback = "off"),
    KEY(WINDOW, "window", BYTES, PARTY, .least = TUTTI_LEAST_WINDOW_BYTES, .most = 1 << 30,
        .fallback = "16MiB"),
    KEY(PARTIES, "parties", NAMES, FEDERATION, .protects = true),
    KEY(MIN_PARTIES, "min_parties", WHOLE, PARTY, .least = 1, .most = TUTTI_MOST_PARTIES),
    KEY(JOIN_GRACE, "join_grace", DURATION, PARTY, .fallback = "1m"),
    KEY(SECURE_AGGREGATION, "secure_aggregation", SWITCH, FEDERATION, .fallback = "off",
        .protects = true),
    KEY(PEERS, "peers", TEXT, PARTY, .protects = true),
    KEY(FRACTION_BITS, "fraction_bits", WHOLE, PARTY, .most = 62, .fallback = "32"),
    KEY(REVEAL_TO_PEERS, "reveal_to_peers", SWITCH, PARTY, .fallback = "off"),
    KEY(LISTEN, "listen", LISTENER, SERVERS, .fallback = "*:0"),
    KEY(PROTOCOL, "protocol", CHOICE, AGGREGATOR, .choices = "tutti|xgboost", .fallback = "tutti"),
    KEY(AUDIT, "audit", PATH, AGGREGATOR, ),
    KEY(METRICS, "metrics", LISTENER, AGGREGATOR, ),
    KEY(DMLC_TASK_ID, "dmlc_task_id", NAME, SOCKET_RANK, .most = TUTTI_MOST_TASK_BYTES,
        .may_be_empty = true),
    KEY(DMLC_COMMUNICATOR, "dmlc_communicator", CHOICE, ALL, .choices = "rabit|federated"),
    KEY(DMLC_TIMEOUT, "dmlc_timeout", DURATION, ALL, .same_as = "timeout"),
    KEY(DMLC_TRACKER_URI, "dmlc_tracker_uri", HOST, SOCKET_RANK, ),
    KEY(DMLC_TRACKER_PORT, "dmlc_tracker_port", WHOLE, SOCKET_RANK, .least = 1, .most = 65535),
    KEY(FEDERATED_ADDRESS, "federated_server_address", HOST_AND_PORT, PARTY, .same_as = "address"),
    KEY(FEDERATED_WORLD_SIZE, "federated_world_size", WHOLE, PARTY, .same_as = "world_size",
        .least = 1, .most = TUTTI_MOST_PARTIES),
    KEY(FEDERATED_RANK, "federated_rank", WHOLE, PARTY, .same_as = "rank",
        .most = TUTTI_MOST_PARTIES - 1),
    KEY(FEDERATED_CA, "federated_server_cert_path", PATH, PARTY, .same_as = "ca", .protects = true,
        .may_be_empty = true),
    KEY(FEDERATED_CERT, "federated_client_cert_path", PATH, PARTY, .same_as = "cert",
        .protects = true, .may_be_empty = true),
    KEY(FEDERATED_KEY, "federated_client_key_path", PATH, PARTY, .same_as = "key", .protects = true,
        .may_be_empty = true),
    KEY(IGNORED, "dmlc_retry", TEXT, ALL, ),
};

#undef KEY

static const struct {
    const char *name;
    tutti_key key;
} other_spellings[] = {
    {"xgboost_communicator", TUTTI_KEY_DMLC_COMMUNICATOR},
    {"federated_server_cert", TUTTI_KEY_FEDERATED_CA},
    {"federated_client_cert", TUTTI_KEY_FEDERATED_CERT},
    {"federated_client_key", TUTTI_KEY_FEDERATED_KEY},
    {"dmlc_worker_connect_retry", TUTTI_KEY_IGNORED},
    {"dmlc_num_attempt", TUTTI_KEY_IGNORED},
    {"dmlc_num_worker", TUTTI_KEY_IGNORED},
    {"dmlc_num_server", TUTTI_KEY_IGNORED},
    {"n_workers", TUTTI_KEY_IGNORED},
    {"dmlc_nccl_path", TUTTI_KEY_IGNORED},
    {"dmlc_role", TUTTI_KEY_IGNORED},
    {"dmlc_worker_stop_process_on_error", TUTTI_KEY_IGNORED},
    {"rabit_bootstrap_cache", TUTTI_KEY_IGNORED},
    {"rabit_debug", TUTTI_KEY_IGNORED},
    {"rabit_enable_tcp_no_delay", TUTTI_KEY_IGNORED},
    {"rabit_reduce_buffer", TUTTI_KEY_IGNORED},
    {"rabit_reduce_ring_mincount", TUTTI_KEY_IGNORED},
    {"rabit_timeout", TUTTI_KEY_IGNORED},
    {"rabit_timeout_sec", TUTTI_KEY_IGNORED},
    {"rabit_tree_reduce_minsize", TUTTI_KEY_IGNORED},
};

const tutti_key_info *tutti_key_about(tutti_key key)
{
    return &key_table[key];
}

tutti_key tutti_key_named(const char *name)
{
    tutti_key key = 0;
    while (key < TUTTI_KEY_COUNT && !tutti_equal_ignoring_case(name, key_table[key].name))
        key++;
    for (size_t i = 0; key == TUTTI_KEY_COUNT && i < TUTTI_COUNT_OF(other_spellings); i++)
        if (tutti_equal_ignoring_case(name, other_spellings[i].name))
            key = other_spellings[i].key;
    return key;
}

tutti_key tutti_key_nearest(const char *name)
{
    tutti_key nearest = 0;
    for (tutti_key key = 1; key < TUTTI_KEY_COUNT; key++)
        if (tutti_edit_distance(name, key_table[key].name) <
            tutti_edit_distance(name, key_table[nearest].name))
            nearest = key;
    return nearest;
}

static int find_in_list(const char *list, const char *separator, const char *name)
{
    const size_t wanted = strlen(name);
    for (int position = 0;; position++) {
        const size_t length = strcspn(list, separator);
        if (length == wanted && !memcmp(list, name, length))
            return position;
        if (!list[length])
            return -1;
        list += length + 1;
    }
}

int tutti_names_find(const char *names, const char *name)
{
    return find_in_list(names, ",", name);
}

bool tutti_names_get(const char *names, int position, char *name, size_t capacity)
{
    for (; position > 0 && names; position--) {
        names = strchr(names, ',');
        names = names ? names + 1 : NULL;
    }
    const size_t length = names ? strcspn(names, ",") : 0;
    if (!names || position < 0 || length >= capacity)
        return false;
    memcpy(name, names, length);
    name[length] = '\0';
    return true;
}

static int parse_choice(const char *choices, char *text)
{
    char lowered[16] = "";
    for (size_t i = 0; text[i] && i + 1 < sizeof lowered; i++)
        lowered[i] = tutti_lower(text[i]);
    const int position = find_in_list(choices, "|", lowered);
    if (position >= 0)
        memcpy(text, lowered, strlen(lowered) + 1);
    return position;
}

typedef struct {
    const char *suffix;
    int64_t factor;
} value_unit;

/* Reads digits, a point and an exponent, as JSON allows them, as *digits times ten to *power. */
static const char *parse_decimal(const char *text, int64_t *digits, int *power)
{
    *digits = 0;
    *power = 0;
    if (!tutti_is_digit(text[*text == '.']))
        return NULL;
    for (bool after_point = false; tutti_is_digit(*text) || (*text == '.' && !after_point);
         text++) {
        const bool kept = *text != '.' && *digits < 1000000000;
        if (kept)
            *digits = *digits * 10 + (*text - '0');
        if (*text != '.')
            *power += !kept - after_point;
        after_point |= *text == '.';
    }
    if (tutti_lower(*text) != 'e' || !tutti_is_digit(text[1 + (text[1] == '+' || text[1] == '-')]))
        return text;
    char *end;
    const long exponent = strtol(text + 1, &end, 10);
    *power += (int)exponent;
    return exponent > -100 && exponent < 100 ? end : NULL;
}

/* Rounds up, so that a tiny duration does not switch a clock off. */
static bool parse_with_unit(const char *text, const value_unit *units, int64_t *number)
{
    int power;
    text = parse_decimal(text, number, &power);
    while (text && units->suffix &&
           !tutti_equal_ignoring_case(text + strspn(text, " "), units->suffix))
        units++;
    bool fits = text && units->suffix && !__builtin_mul_overflow(*number, units->factor, number);
    for (; fits && power > 0; power--)
        fits = !__builtin_mul_overflow(*number, 10, number);
    for (; fits && power < 0; power++)
        *number = *number / 10 + (*number % 10 != 0);
    return fits && *number < INT64_MAX / 4;
}

static bool parse_port_range(char *text, int64_t *number)
{
    int64_t low = 0;
    int64_t high = 0;
    char *dash = strchr(text, '-');
    if (dash)
        *dash = '\0';
    const bool valid = tutti_parse_whole(text, 65535, &low) &&
                       tutti_parse_whole(dash ? dash + 1 : text, 65535, &high);
    if (dash)
        *dash = '-';
    *number = low << 16 | high;
    return valid && low > 0 && low <= high;
}

static tutti_status parse_names(const char *key, char *text, int64_t *count)
{
    char *out = text;
    *count = 0;
    for (const char *at = text; at; (*count)++) {
        char name[TUTTI_NAME_BYTES];
        at += strspn(at, " \t\r\n");
        if (!tutti_names_get(at, 0, name, sizeof name))
            return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s has a name of more than 255 bytes", key);
        size_t length = strlen(name);
        at = at[length] ? at + length + 1 : NULL;
        while (length > 0 && strchr(" \t\r\n", name[length - 1]))
            name[--length] = '\0';
        if (length == 0)
            return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s has an empty name; write it as a,b,c", key);
        if (*count > 0) {
            *out = '\0';
            if (tutti_names_find(text, name) >= 0)
                return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s names '%s' twice", key, name);
            *out++ = ',';
        }
        memcpy(out, name, length);
        out += length;
    }
    *out = '\0';
    if (*count > TUTTI_MOST_PARTIES)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s has %" PRId64 " names, and the limit is %d", key,
                          *count, TUTTI_MOST_PARTIES);
    return TUTTI_OK;
}

/* What a value of this kind should be, or NULL if `text` is one. */
static const char *check_endpoint(tutti_value_kind kind, const char *text)
{
    tutti_endpoint at;
    const bool parsed = tutti_parse_endpoint(text, &at);
    switch (kind) {
    case TUTTI_VALUE_HOST:
        return parsed && at.port == TUTTI_NO_PORT ? NULL : "a host name or address, with no port";
    case TUTTI_VALUE_HOST_MAYBE_PORT:
        return parsed && !tutti_host_is_wildcard(at.host) && at.port != 0
                   ? NULL
                   : "HOST or HOST:PORT, as others can dial it";
    case TUTTI_VALUE_LISTENER:
        return parsed && at.port >= 0 ? NULL : "HOST:PORT, [V6]:PORT or *:PORT";
    default:
        return parsed && *at.host && at.port > 0
                   ? NULL
                   : "HOST:PORT or [V6]:PORT, with a port from 1 to 65535";
    }
}

static tutti_status refuse_value(const tutti_key_info *key, const char *text, const char *expected)
{
    if (key->secret)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "bad value for %s: expected %s", key->name, expected);
    return TUTTI_FAIL(TUTTI_ERR_CONFIG, "bad value '%.200s' for %s: expected %s", text, key->name,
                      expected);
}

static tutti_status check_name_length(const tutti_key_info *key, const char *text)
{
    const size_t most = key->most ? (size_t)key->most : TUTTI_NAME_BYTES - 1;
    return strlen(text) <= most
               ? TUTTI_OK
               : refuse_value(key, text, tutti_make_phrase("at most %zu bytes", most).text);
}

static tutti_status parse_device(const tutti_key_info *key, char *text, int64_t *number)
{
    *number = TUTTI_DEVICE_AUTO;
    return parse_choice("auto", text) == 0 || tutti_parse_whole(text, INT32_MAX, number)
               ? TUTTI_OK
               : refuse_value(key, text, "auto, or a GPU's ordinal");
}

tutti_status tutti_key_parse(tutti_key key, char *text, int64_t *number)
{
    static const value_unit durations[] = {{"", 1000},   {"ms", 1},      {"s", 1000},
                                           {"m", 60000}, {"h", 3600000}, {NULL, 0}};
    static const value_unit sizes[] = {{"", 1},         {"b", 1},         {"k", 1 << 10},
                                       {"kb", 1 << 10}, {"kib", 1 << 10}, {"m", 1 << 20},
                                       {"mb", 1 << 20}, {"mib", 1 << 20}, {"g", 1 << 30},
                                       {"gb", 1 << 30}, {"gib", 1 << 30}, {NULL, 0}};
    const tutti_key_info *about = &key_table[key];
    const char *expected = NULL;
    *number = 0;
    if (!*text)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s has no value", about->name);
    switch (about->kind) {
    case TUTTI_VALUE_TEXT:
        break;
    case TUTTI_VALUE_NAME:
        return check_name_length(about, text);
    case TUTTI_VALUE_DEVICE:
        return parse_device(about, text, number);
    case TUTTI_VALUE_PATH:
        if (strstr(text, "-----BEGIN"))
            return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s takes a file's path, not its contents",
                              about->name);
        break;
    case TUTTI_VALUE_WHOLE:
        if (!tutti_parse_whole(text, about->most, number) || *number < about->least)
            return refuse_value(about, text,
                                tutti_make_phrase("a whole number from %" PRId64 " to %" PRId64,
                                                  about->least, about->most)
                                    .text);
        break;
    case TUTTI_VALUE_DURATION:
        if (!parse_with_unit(text, durations, number))
            expected = "seconds, or a number with ms, s, m or h";
        break;
    case TUTTI_VALUE_BYTES:
        if (!parse_with_unit(text, sizes, number) || *number < about->least ||
            *number > about->most)
            expected = "a size from 64KiB to 1GiB, in bytes or with KiB, MiB or GiB";
        break;
    case TUTTI_VALUE_SWITCH:
        *number = parse_choice("off|on|false|true|no|yes|0|1", text) % 2;
        if (*number < 0)
            expected = "on or off";
        break;
    case TUTTI_VALUE_CHOICE:
        *number = parse_choice(about->choices, text);
        if (*number < 0)
            expected = about->choices;
        break;
    case TUTTI_VALUE_PORT_RANGE:
        if (!parse_port_range(text, number))
            expected = "LOW-HIGH, with ports from 1 to 65535";
        break;
    case TUTTI_VALUE_NAMES:
        return parse_names(about->name, text, number);
    default:
        expected = check_endpoint(about->kind, text);
    }
    return expected ? refuse_value(about, text, expected) : TUTTI_OK;
}
