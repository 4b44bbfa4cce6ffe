#include "cases.h"

#include <string.h>

START_TEST(asking_for_a_gpu_gives_the_reason)
{
    tutti_comm *comm;
    ck_assert_int_eq(tutti_set_device(0), TUTTI_ERR_DEVICE);
    const char *message = tutti_last_error();
    ck_assert_msg(strstr(message, "driver cannot be loaded: libcuda.so.1") ||
                      strstr(message, "loaded: Error loading shared library libcuda.so.1") ||
                      strstr(message, "cuInit"),
                  "%s", message);
    ck_assert_int_eq(tutti_init("device=0", &comm), TUTTI_ERR_DEVICE);
    ck_assert_ptr_null(comm);
}
END_TEST

static tutti_status expect_the_cpu(tutti_comm *comm, const test_job *job)
{
    REQUIRE(!strcmp(tutti_setting(comm, "device"), "cpu"), "device is not cpu");
    return sum_ranks(comm, job);
}

START_TEST(auto_runs_on_the_cpu)
{
    job_run(&(test_job){
        .medium = (medium)_i, .size = 2, .keys = "device=AUTO", .body = expect_the_cpu});
}
END_TEST

void add_no_gpu_tests(TCase *tests)
{
    tcase_add_test(tests, asking_for_a_gpu_gives_the_reason);
    ADD_ON_BOTH_BACKENDS(tests, auto_runs_on_the_cpu);
}
