/* How a link is made. The higher rank dials and says hello, and the lower one's service thread
 * answers with a preamble, so the answer never depends on what its program is doing. */
#ifndef TUTTI_SOCKET_LINKS_HELLO_H
#define TUTTI_SOCKET_LINKS_HELLO_H

#include "base/net.h"
#include "socket/links/link.h"

#include <unistd.h>

typedef struct {
    tutti_preamble preamble;
    uint64_t nonce;
    uint32_t from, to;
} tutti_hello;

/* Room for the descriptor of a link's shared memory, which travels with the hello. */
typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} tutti_enclosure;

/* The abstract socket at which a rank takes links from its own host. */
static inline socklen_t tutti_local_address(const char *address, int port,
                                            struct sockaddr_un *local)
{
    return tutti_abstract_address(tutti_make_phrase("tutti-%d-%.90s", port, address).text, local);
}

/* Makes the link to a lower rank. A failure is the session's. */
TUTTI_MUST_USE tutti_status tutti_dial_link(tutti_mesh *mesh, int peer);

#endif
