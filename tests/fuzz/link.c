/* What a rank reads from a peer: a TCP stream in arbitrary pieces, or a shared-memory lane. */
#include "fuzz.h"

#include "socket/links/link.h"

#include <sys/socket.h>
#include <unistd.h>

enum { RING_BYTES = 4096 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t nbytes)
{
    static tutti_session session;
    static _Alignas(128) uint8_t segment[4 * RING_BYTES];
    static _Alignas(64) uint8_t landing[TUTTI_CHUNK_BYTES];
    const tutti_mesh mesh = {.session = &session,
                             .group = &session.world,
                             .landing = landing,
                             .kernel = tutti_best_kernels()->combine[TUTTI_U8][TUTTI_SUM]};
    tutti_reader input = {.at = data, .left = nbytes};
    int ends[2];
    fuzz_require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    tutti_link link = {.fd = ends[0]};
    const bool in_memory = fuzz_choice(&input, 2);
    const bool reduces = fuzz_choice(&input, 2);
    const size_t length = tutti_get_number(&input, 2, UINT16_MAX) % (3 * (size_t)RING_BYTES);
    uint8_t *buffer = calloc(length + (length == 0), 1);
    tutti_leg leg =
        reduces ? tutti_reducing(0, buffer, buffer, length) : tutti_receiving(0, buffer, length);
    if (in_memory) {
        memset(segment, 0, sizeof segment);
        tutti_shm_lay_out(&link, segment, RING_BYTES, false);
        memcpy(link.in.cells, input.at, tutti_min_size(input.left, 64 * link.cell_count));
    }
    for (tutti_move move = TUTTI_MOVE_SOME;
         move == TUTTI_MOVE_SOME && !(leg.opened && leg.done == length);) {
        const tutti_reader piece = fuzz_piece(&input);
        send(ends[1], piece.at, piece.left, 0);
        move = in_memory ? tutti_shm_receive(&mesh, &link, &leg, length)
                         : tutti_tcp_receive(&mesh, &link, &leg, length);
        fuzz_require(leg.done <= length);
    }
    free(buffer);
    close(ends[0]);
    close(ends[1]);
    return 0;
}
