/* A proxy's address, the list of hosts that go around it, and its answer. */
#include "fuzz.h"

#include "federated/client/proxy.h"

#include <unistd.h>

static void set_variable(const char *name, tutti_reader piece)
{
    char text[256] = "";
    memcpy(text, piece.at, piece.left);
    setenv(name, text, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t nbytes)
{
    static char addresses[][16] = {"hub.test:443", "10.1.2.3:1", "[fd00::1]:1"};
    tutti_reader input = {.at = data, .left = nbytes};
    tutti_config config = {0};
    tutti_proxy proxy;
    int ends[2];
    config.text[TUTTI_KEY_ADDRESS] = addresses[fuzz_choice(&input, TUTTI_COUNT_OF(addresses))];
    set_variable("grpc_proxy", fuzz_piece(&input));
    set_variable("no_grpc_proxy", fuzz_piece(&input));
    if (tutti_choose_proxy(&config, &proxy) != TUTTI_OK || !proxy.in_use)
        return 0;
    fuzz_require(!strpbrk(proxy.header, "\r\n") && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
                 write(ends[1], input.at, input.left) >= 0 && shutdown(ends[1], SHUT_WR) == 0);
    const tutti_status status = tutti_open_tunnel(&proxy, ends[0], &(tutti_endpoint){"hub.test", 1},
                                                  &(tutti_patience){.deadline_ms = INT64_MAX});
    fuzz_require(status != TUTTI_OK || !memcmp(input.at, "HTTP/", 5));
    close(ends[0]);
    close(ends[1]);
    return 0;
}
