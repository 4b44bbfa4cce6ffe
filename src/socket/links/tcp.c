/* A message on TCP is its envelope, then its bytes. Each move is one system call. */
#include "socket/links/link.h"

#include "base/clock.h"
#include "base/net.h"

#include <netinet/tcp.h>
#include <sys/uio.h>

enum { GATHERED_BYTES = 2048 }; /* up to here, copying beside the envelope beats an iovec */

static tutti_move after_failed_call(tutti_link *link, ssize_t result)
{
    if (result < 0 && tutti_would_block(errno))
        return TUTTI_MOVE_NONE;
    link->error = result < 0 ? errno : 0;
    return TUTTI_MOVE_BROKEN;
}

static ssize_t send_with_envelope(const tutti_mesh *mesh, const tutti_link *link,
                                  const tutti_leg *leg, size_t nbytes)
{
    struct {
        tutti_tcp_head head;
        uint8_t bytes[GATHERED_BYTES];
    } message;
    message.head = (tutti_tcp_head){.envelope = {mesh->group->history.current, leg->nbytes}};
    uint8_t *start = (uint8_t *)&message + link->envelope_sent;
    const size_t head_bytes = sizeof(tutti_tcp_head) - link->envelope_sent;
    if (nbytes <= GATHERED_BYTES) {
        if (nbytes > 0)
            memcpy(message.bytes, leg->from, nbytes);
        return send(link->fd, start, head_bytes + nbytes, MSG_NOSIGNAL);
    }
    struct iovec parts[] = {{start, head_bytes}, {(void *)leg->from, nbytes}};
    return sendmsg(link->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
}

/* Of `moved` bytes, those that are payload. */
static size_t count_past_envelope(tutti_leg *leg, size_t *envelope_moved, size_t moved)
{
    if (leg->opened)
        return moved;
    const size_t head_bytes = tutti_min_size(moved, sizeof(tutti_tcp_head) - *envelope_moved);
    *envelope_moved = (*envelope_moved + head_bytes) % sizeof(tutti_tcp_head);
    leg->opened = *envelope_moved == 0;
    return moved - head_bytes;
}

tutti_move tutti_tcp_send(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg, size_t limit)
{
    const size_t nbytes = tutti_min_size(limit - leg->done, TUTTI_CHUNK_BYTES);
    const ssize_t sent = leg->opened ? send(link->fd, leg->from + leg->done, nbytes, MSG_NOSIGNAL)
                                     : send_with_envelope(mesh, link, leg, nbytes);
    if (sent <= 0)
        return after_failed_call(link, sent);
    leg->done += count_past_envelope(leg, &link->envelope_sent, (size_t)sent);
    return TUTTI_MOVE_SOME;
}

static void reduce_landed(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg, size_t got,
                          size_t limit)
{
    const size_t landed = link->carried + got;
    memcpy(mesh->landing, link->carry, link->carried);
    link->carried = leg->done + landed == limit ? 0 : landed % TUTTI_WIDEST_ELEMENT;
    const size_t whole = landed - link->carried;
    memcpy(link->carry, mesh->landing + whole, link->carried);
    tutti_combine(mesh->kernel, leg->to + leg->done, leg->from + leg->done, mesh->landing, whole);
    leg->done += whole;
}

tutti_move tutti_tcp_receive(const tutti_mesh *mesh, tutti_link *link, tutti_leg *leg, size_t limit)
{
    const bool reduces = leg->kind == TUTTI_LEG_REDUCE;
    const bool was_opened = leg->opened;
    struct iovec parts[] = {
        {(uint8_t *)&link->arrived + link->envelope_got, sizeof link->arrived - link->envelope_got},
        {reduces ? mesh->landing + link->carried : tutti_offset(leg->to, leg->done),
         tutti_min_size(limit - leg->done, TUTTI_CHUNK_BYTES) - link->carried}};
    const ssize_t got =
        was_opened ? recv(link->fd, parts[1].iov_base, parts[1].iov_len, 0)
                   : recvmsg(link->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    if (got <= 0)
        return after_failed_call(link, got);
    const size_t payload = count_past_envelope(leg, &link->envelope_got, (size_t)got);
    if (leg->opened && !was_opened && !tutti_envelope_is_due(mesh, &link->arrived.envelope, leg))
        return TUTTI_MOVE_FOREIGN;
    if (reduces && payload > 0)
        reduce_landed(mesh, link, leg, payload, limit);
    else
        leg->done += payload;
    return TUTTI_MOVE_SOME;
}

void tutti_tcp_tune(const tutti_mesh *mesh, int fd, int peer)
{
    tutti_send_without_delay(fd);
    /* Within a host there is no congestion, and pacing as BBR does it only costs time. */
    if (mesh->roster.seats[peer].site == mesh->roster.seats[mesh->rank].site)
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    if (mesh->roster.peer_timeout_ms == 0)
        return;
    /* The probes only keep answers coming. tutti_tcp_is_dead judges, and only while we wait. */
    const int64_t quarter_s = mesh->roster.peer_timeout_ms / 4000;
    const int interval_s = quarter_s < 1 ? 1 : (int)tutti_stricter_limit(quarter_s, 3600);
    const int on = 1;
    const int most_probes = 127;
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &interval_s, sizeof interval_s);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval_s, sizeof interval_s);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &most_probes, sizeof most_probes);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

/* TCP_USER_TIMEOUT would also end a link whose reader is merely slow. */
bool tutti_tcp_is_dead(const tutti_link *link, int64_t silence_ms)
{
    struct tcp_info info = {0}; /* an emulator may fill only its start */
    socklen_t length = sizeof info;
    return silence_ms > 0 && getsockopt(link->fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
           (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) &&
           info.tcpi_last_ack_recv > silence_ms && info.tcpi_last_data_recv > silence_ms;
}
