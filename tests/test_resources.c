/* Memory and processor time. */
#include "support/suites.h"

#include "support/trial.h"

#include <stdlib.h>
#include <sys/resource.h>

enum { BLOCK_BYTES = 32 << 20, CAP_KIB = 16 << 10 };

static uint8_t *all_blocks;
static uint8_t *own_block;
static long resident_before_kib;

static void allocate_buffers(const test_job *job, int rank)
{
    const size_t nbytes =
        (size_t)BLOCK_BYTES * (size_t)(rank == *(const int *)job->argument ? job->size + 1 : 1);
    own_block = malloc(nbytes);
    REQUIRE(own_block, "out of memory");
    for (size_t block = 0; block < nbytes / BLOCK_BYTES; block++)
        memset(own_block + block * BLOCK_BYTES, (int)block, BLOCK_BYTES);
    all_blocks = nbytes > BLOCK_BYTES ? own_block + BLOCK_BYTES : NULL;
    resident_before_kib = own_status_figure("VmRSS:");
}

static void require_filled(const uint8_t *block, int value)
{
    REQUIRE(block[0] == value && !memcmp(block, block + 1, BLOCK_BYTES - 1),
            "a block is not all %d", value);
}

static void require_within_cap(void)
{
    const long extra_kib = own_status_figure("VmHWM:") - resident_before_kib;
    REQUIRE(extra_kib <= CAP_KIB, "the library took %ld KiB", extra_kib);
}

static tutti_status scatter_and_gather(tutti_comm *comm, const test_job *job)
{
    const int root = *(const int *)job->argument;
    TUTTI_TRY(tutti_scatter(comm, all_blocks, own_block, BLOCK_BYTES, TUTTI_U8, root));
    require_filled(own_block, tutti_rank(comm) + 1);
    memset(own_block, 100 + tutti_rank(comm), BLOCK_BYTES);
    TUTTI_TRY(tutti_gather(comm, own_block, all_blocks, BLOCK_BYTES, TUTTI_U8, root));
    for (int rank = 0; all_blocks && rank < job->size; rank++)
        require_filled(all_blocks + (size_t)rank * BLOCK_BYTES, 100 + rank);
    require_within_cap();
    return TUTTI_OK;
}

START_TEST(scatter_and_gather_stay_within_the_cap)
{
    job_run(&(test_job){.medium = _i & 1 ? OVER_SHM : OVER_TCP,
                        .size = _i & 2 ? 13 : 8,
                        .argument = &(int){_i & 4 ? 5 : 0},
                        .prepare = allocate_buffers,
                        .body = scatter_and_gather});
}
END_TEST

static tutti_status use_every_link_and_buffer(tutti_comm *comm, const test_job *job)
{
    const size_t count = BLOCK_BYTES / 8 / (size_t)job->size;
    TUTTI_TRY(tutti_alltoall(comm, own_block, own_block + BLOCK_BYTES / 2, count, TUTTI_U8));
    TUTTI_TRY(tutti_reduce_scatter(comm, own_block, own_block + BLOCK_BYTES / 2, count, TUTTI_U8,
                                   TUTTI_SUM));
    TUTTI_TRY(tutti_allreduce(comm, own_block, own_block, BLOCK_BYTES / 4, TUTTI_U8, TUTTI_SUM));
    require_within_cap();
    return TUTTI_OK;
}

START_TEST(shared_memory_stays_within_the_cap_on_a_full_host)
{
    job_run(&(test_job){.medium = OVER_SHM,
                        .size = _i == 0 ? 8 : 48,
                        .argument = &(int){TUTTI_NO_RANK},
                        .prepare = allocate_buffers,
                        .body = use_every_link_and_buffer});
}
END_TEST

static int64_t processor_time_us(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
           usage.ru_stime.tv_usec;
}

static tutti_status wait_for_a_latecomer(tutti_comm *comm, const test_job *job)
{
    TUTTI_TRY(sum_ranks(comm, job));
    sleep_ms(tutti_rank(comm) == 1 ? 1000 : 0);
    const int64_t before_us = processor_time_us();
    TUTTI_TRY(sum_ranks(comm, job));
    const int64_t used_us = processor_time_us() - before_us;
    REQUIRE(used_us < 20000, "a second's wait took %ld us of processor time", (long)used_us);
    return TUTTI_OK;
}

START_TEST(a_waiting_rank_sleeps)
{
    job_run(&(test_job){.medium = (medium)_i,
                        .size = _i == OVER_MIXED ? 4 : 2,
                        .embedded = true,
                        .body = wait_for_a_latecomer});
}
END_TEST

void add_resource_tests(TCase *tests)
{
    tcase_add_loop_test(tests, scatter_and_gather_stay_within_the_cap, 0, 8);
    tcase_add_loop_test(tests, shared_memory_stays_within_the_cap_on_a_full_host, 0, 2);
    ADD_ON_EVERY_MEDIUM(tests, a_waiting_rank_sleeps);
}
