/* usage: test_tutti SUITE */
#include "support/suites.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    suite_filler *fill;
} suites[] = {
    {"api", add_api_tests},
    {"chaos", add_chaos_tests},
    {"config", add_config_tests},
    {"conformance", add_conformance_tests},
    {"failure", add_failure_tests},
#ifdef TUTTI_WITH_FEDERATED
    {"absence", add_absence_tests},
    {"federation", add_federation_tests},
    {"resume", add_resume_tests},
    {"secrecy", add_secrecy_tests},
#endif
    {"groups", add_group_tests},
    {"guest", add_guest_tests},
    {"huge", add_huge_tests},
    {"joining", add_joining_tests},
    {"kernels", add_kernel_tests},
    {"networks", add_network_tests},
    {"requests", add_request_tests},
    {"resources", add_resource_tests},
    {"shared_memory", add_shared_memory_tests},
    {"sweep", add_sweep_tests},
    {"traffic", add_traffic_tests},
};

int main(int argc, char **argv)
{
    unsetenv("TUTTI_CONFIG");
    for (size_t i = 0; argc == 2 && i < TUTTI_COUNT_OF(suites); i++) {
        if (strcmp(argv[1], suites[i].name) != 0)
            continue;
        Suite *suite = suite_create(suites[i].name);
        TCase *tests = tcase_create(suites[i].name);
        tcase_set_timeout(tests, 300);
        suites[i].fill(tests);
        suite_add_tcase(suite, tests);
        SRunner *runner = srunner_create(suite);
        srunner_run_all(runner, CK_ENV);
        const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
        srunner_free(runner);
        return passed ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    fprintf(stderr, "usage: %s SUITE, where tests/meson.build lists the suites\n", argv[0]);
    return 2;
}
