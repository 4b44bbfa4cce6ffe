/* usage: test_device stand_in|machine. The first needs the stand-in on LD_LIBRARY_PATH. The second
 * tests what this machine has: a real GPU, or none. */
#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* In a child, as the tests fork, and CUDA does not survive that. */
static bool machine_has_a_gpu(void)
{
    int status = -1;
    const pid_t child = fork();
    if (child == 0)
        _exit(tutti_set_device(0) != TUTTI_OK);
    return waitpid(child, &status, 0) == child && status == 0;
}

int main(int argc, char **argv)
{
    const bool stands_in = argc == 2 && !strcmp(argv[1], "stand_in");
    if (!stands_in && (argc != 2 || strcmp(argv[1], "machine") != 0)) {
        fprintf(stderr, "usage: %s stand_in|machine\n", argv[0]);
        return 2;
    }
    unsetenv("TUTTI_CONFIG");
    TCase *tests = tcase_create(argv[1]);
    tcase_set_timeout(tests, 300);
    if (stands_in) {
        unsetenv("CUDA_VISIBLE_DEVICES");
        add_stand_in_tests(tests);
    }
    if (stands_in || machine_has_a_gpu()) {
        add_gpu_tests(tests);
    } else {
        puts("SKIPPED the tests on a real GPU: this machine has none");
        fflush(stdout);
        add_no_gpu_tests(tests);
    }
    Suite *suite = suite_create("device");
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
