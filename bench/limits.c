/* What two processes can do on this machine with no library: no headers, checks or waiting.
 *
 *     limits BYTES,...        prints "TEST BYTES MICROSECONDS"
 *
 * shm_ping_pong, tcp_ping_pong   8 bytes one way
 * tcp_stream                     a message one way, back to back
 * shm_copy_add                   each copies its message into a shared ring and adds the other's */
#include "timing.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PIECE_FLOATS = 8192, RING_PIECES = 8 };

typedef struct {
    _Alignas(128) atomic_long pings;
    _Alignas(128) atomic_long pieces;
    _Alignas(128) float ring[RING_PIECES][PIECE_FLOATS];
} lane;

static lane *out;
static lane *in;
static bool leads;
static int connection;
static float *data;
static size_t data_count;

static void must(bool succeeded)
{
    if (!succeeded) {
        perror("limits");
        exit(EXIT_FAILURE);
    }
}

static void move_bytes(bool sends, void *bytes, size_t nbytes)
{
    for (size_t done = 0; done < nbytes;) {
        char *at = (char *)bytes + done;
        const ssize_t moved = sends ? send(connection, at, nbytes - done, MSG_DONTWAIT)
                                    : recv(connection, at, nbytes - done, MSG_DONTWAIT);
        must(moved > 0 || (moved < 0 && errno == EAGAIN));
        done += moved > 0 ? (size_t)moved : 0;
    }
}

static void shm_ping_pong(long call)
{
    static long seen;
    static long sent;
    if ((call % 2 == 0) == leads)
        atomic_store_explicit(&out->pings, ++sent, memory_order_release);
    else
        for (seen++; atomic_load(&in->pings) < seen;)
            ;
}

static void tcp_ping_pong(long call)
{
    move_bytes((call % 2 == 0) == leads, data, 8);
}

static void tcp_stream(long call)
{
    (void)call;
    move_bytes(leads, data, data_count * sizeof(float));
}

static void shm_copy_add(long call)
{
    static long piece;
    (void)call;
    for (size_t at = 0; at < data_count; at += PIECE_FLOATS, piece++) {
        const size_t count = data_count - at < PIECE_FLOATS ? data_count - at : PIECE_FLOATS;
        memcpy(out->ring[piece % RING_PIECES], data + at, count * sizeof(float));
        atomic_store_explicit(&out->pieces, piece + 1, memory_order_release);
        while (atomic_load(&in->pieces) <= piece)
            ;
        const float *restrict other = in->ring[piece % RING_PIECES];
        float *restrict own = data + at;
        for (size_t i = 0; i < count; i++)
            own[i] += other[i];
    }
}

typedef struct {
    const char *name;
    void (*call)(long call);
} limit;

static double swap_and_take_larger(double own)
{
    double other;
    move_bytes(true, &own, sizeof own);
    move_bytes(false, &other, sizeof other);
    return own > other ? own : other;
}

static double time_calls(void *test, long calls)
{
    swap_and_take_larger(0);
    const double start = seconds_now();
    for (long call = 0; call < calls; call++)
        ((const limit *)test)->call(call);
    return swap_and_take_larger(seconds_now() - start);
}

static void measure(limit test, size_t nbytes)
{
    data_count = nbytes / sizeof(float);
    data = aligned_floats(data_count);
    const double call_us = median_microseconds(time_calls, &test);
    if (leads)
        printf("%s %zu %.4f\n", test.name, nbytes, call_us);
    free(data);
}

static void split_in_two(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    lane *lanes =
        mmap(NULL, 2 * sizeof(lane), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    must(lanes != MAP_FAILED && bind(listener, (struct sockaddr *)&address, length) == 0 &&
         listen(listener, 1) == 0 &&
         getsockname(listener, (struct sockaddr *)&address, &length) == 0);
    setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    const pid_t child = fork();
    must(child >= 0);
    leads = child > 0;
    out = &lanes[leads];
    in = &lanes[!leads];
    connection = leads ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(connection, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    must(leads || (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
                   connect(connection, (struct sockaddr *)&address, length) == 0));
    must(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s BYTES,...\n", argv[0]);
        return 2;
    }
    split_in_two();
    measure((limit){"shm_ping_pong", shm_ping_pong}, 8);
    measure((limit){"tcp_ping_pong", tcp_ping_pong}, 8);
    for (char *next = argv[1]; *next; next += *next != '\0') {
        const size_t nbytes = strtoul(next, &next, 10);
        measure((limit){"tcp_stream", tcp_stream}, nbytes);
        measure((limit){"shm_copy_add", shm_copy_add}, nbytes);
    }
    if (leads)
        wait(NULL);
    return 0;
}
