#include "base/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

bool tutti_parse_endpoint(const char *text, tutti_endpoint *endpoint)
{
    const char *host = text;
    const char *colon = strchr(text, ':');
    size_t length = strlen(text);
    if (*text == '[') {
        const char *bracket = strchr(++host, ']');
        if (!bracket || (bracket[1] != '\0' && bracket[1] != ':'))
            return false;
        length = (size_t)(bracket - host);
        colon = bracket[1] ? bracket + 1 : NULL;
    } else if (colon && strchr(colon + 1, ':')) {
        colon = NULL;
    } else if (colon) {
        length = (size_t)(colon - text);
    }
    int64_t port = TUTTI_NO_PORT;
    if (length >= sizeof endpoint->host || (colon && !tutti_parse_whole(colon + 1, 65535, &port)))
        return false;
    if (length == 1 && *host == '*')
        length = 0;
    memcpy(endpoint->host, host, length);
    endpoint->host[length] = '\0';
    endpoint->port = (int)port;
    return !strpbrk(endpoint->host, " \t\r\n/\\[]@,=\"'");
}

tutti_phrase tutti_describe_endpoint(const char *host, int port)
{
    if (strchr(host, ':'))
        return tutti_make_phrase("[%s]:%d", host, port);
    return tutti_make_phrase("%s:%d", *host ? host : "*", port);
}

static bool parse_numeric_host(const char *host, tutti_address *address)
{
    memset(address, 0, sizeof *address);
    if (strchr(host, ':')) {
        address->any.sa_family = AF_INET6;
        return inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1;
    }
    address->any.sa_family = AF_INET;
    return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

bool tutti_host_is_wildcard(const char *host)
{
    return !*host || !strcmp(host, "0.0.0.0") || !strcmp(host, "::");
}

bool tutti_host_is_numeric(const char *host)
{
    tutti_address address;
    return parse_numeric_host(host, &address);
}

bool tutti_host_means_loopback(const char *host)
{
    tutti_address address;
    return tutti_equal_ignoring_case(host, "localhost") ||
           (parse_numeric_host(host, &address) && tutti_address_is_loopback(&address));
}

tutti_status tutti_resolve(const char *host, int port, tutti_address_list *list)
{
    list->count = parse_numeric_host(host, &list->items[0]) ? 1 : 0;
    if (list->count == 0) {
        const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
        struct addrinfo *found = NULL;
        const int error = getaddrinfo(host, NULL, &hints, &found);
        if (error)
            return TUTTI_FAIL(TUTTI_ERR_NETWORK, "the name '%s' does not resolve: %s", host,
                              error == EAI_SYSTEM ? strerror(errno) : gai_strerror(error));
        for (const struct addrinfo *at = found; at; at = at->ai_next)
            if (list->count < TUTTI_MOST_ADDRESSES && at->ai_addrlen <= sizeof(tutti_address))
                memcpy(&list->items[list->count++], at->ai_addr, at->ai_addrlen);
        freeaddrinfo(found);
    }
    for (int i = 0; i < list->count; i++)
        tutti_address_set_port(&list->items[i], port);
    return list->count ? TUTTI_OK : TUTTI_FAIL(TUTTI_ERR_NETWORK, "'%s' has no address", host);
}

socklen_t tutti_address_length(const tutti_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

int tutti_address_port(const tutti_address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

void tutti_address_set_port(tutti_address *address, int port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons((uint16_t)port);
    else
        address->v6.sin6_port = htons((uint16_t)port);
}

/* The four bytes of an IPv4 address, also one seen through an IPv6 socket; else NULL. */
static const uint8_t *ipv4_bytes(const tutti_address *address)
{
    if (address->any.sa_family == AF_INET)
        return (const uint8_t *)&address->v4.sin_addr;
    return IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr) ? address->v6.sin6_addr.s6_addr + 12 : NULL;
}

tutti_phrase tutti_address_host(const tutti_address *address)
{
    tutti_phrase host = {""};
    const uint8_t *v4 = ipv4_bytes(address);
    if (v4)
        inet_ntop(AF_INET, v4, host.text, sizeof host.text);
    else
        inet_ntop(AF_INET6, &address->v6.sin6_addr, host.text, sizeof host.text);
    return host;
}

bool tutti_address_is_loopback(const tutti_address *address)
{
    const uint8_t *v4 = ipv4_bytes(address);
    return v4 ? v4[0] == 127 : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

static bool carries_default_route(const char *interface)
{
    FILE *routes = fopen("/proc/net/route", "re");
    if (!routes)
        return false;
    const tutti_phrase wanted = tutti_make_phrase("%s\t00000000\t", interface);
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, routes))
        found = !strncmp(line, wanted.text, strlen(wanted.text));
    fclose(routes);
    return found;
}

/* The host name may resolve to loopback, and a container bridge has the same address on every
 * host, so prefer the interface that leads to the rest of the network. */
static tutti_phrase outward_host(bool ipv4_only)
{
    tutti_phrase best = {"127.0.0.1"};
    int best_score = 0;
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) != 0)
        return best;
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        const int family = at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;
        if (!(at->ifa_flags & IFF_RUNNING) || (at->ifa_flags & IFF_LOOPBACK) ||
            (family != AF_INET && (family != AF_INET6 || ipv4_only)))
            continue;
        tutti_address address = {0};
        memcpy(&address, at->ifa_addr, family == AF_INET ? sizeof address.v4 : sizeof address.v6);
        if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr))
            continue;
        const int score = 1 + (family == AF_INET) + 2 * (strncmp(at->ifa_name, "docker", 6) != 0) +
                          4 * carries_default_route(at->ifa_name);
        if (score > best_score) {
            best = tutti_address_host(&address);
            best_score = score;
        }
    }
    freeifaddrs(interfaces);
    return best;
}

tutti_phrase tutti_dialable_address(const char *listen_host, int port, const char *advertise)
{
    tutti_endpoint outside;
    if (advertise && tutti_parse_endpoint(advertise, &outside))
        return tutti_describe_endpoint(outside.host, outside.port > 0 ? outside.port : port);
    if (!tutti_host_is_wildcard(listen_host))
        return tutti_describe_endpoint(listen_host, port);
    return tutti_describe_endpoint(outward_host(!strcmp(listen_host, "0.0.0.0")).text, port);
}
