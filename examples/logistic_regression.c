/* Fits one logistic regression to the rows of several sites, which never see each other's rows.
 *
 *     tutti run -n 4 -- logistic_regression 'site-{rank}.csv'
 *
 * Newton's method needs the gradient and the Hessian of the log-likelihood. Both are sums over
 * rows, so each site sums its own, and one allreduce adds the sites. Every site then holds the same
 * bits, and takes the same step. The last column is the label: any value but 0 is positive. */
#include "csv.h"

#include <tutti.h>

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STEPS = 50 };

static tutti_comm *comm;

/* Ends the job at every site, so that none waits for this one. */
_Noreturn static void fail(const char *reason)
{
    fprintf(stderr, "logistic_regression: %s\n", reason);
    tutti_abort(comm, reason);
    tutti_finalize(comm);
    exit(EXIT_FAILURE);
}

static void check(tutti_status status)
{
    if (status != TUTTI_OK)
        fail(tutti_last_error());
}

static uint64_t checksum(const char *name)
{
    uint64_t sum = 0;
    while (*name)
        sum = sum * 1000003 + (unsigned char)*name++;
    return sum;
}

/* Sums over columns that differ would be nonsense, so compare ours with rank 0's. */
static void check_columns(const csv_table *data)
{
    char reason[512];
    uint64_t columns = data->columns;
    check(tutti_broadcast(comm, &columns, 1, TUTTI_U64, 0));
    snprintf(reason, sizeof reason,
             "the sites' columns differ: rank %d has %zu, and rank 0 has %" PRIu64,
             tutti_rank(comm), data->columns, columns);
    if (columns != data->columns)
        fail(reason);
    uint64_t *expected = calloc(columns, sizeof *expected);
    if (!expected)
        fail("out of memory");
    for (size_t i = 0; i < columns; i++)
        expected[i] = checksum(data->names[i]);
    check(tutti_broadcast(comm, expected, columns, TUTTI_U64, 0));
    for (size_t i = 0; i < columns; i++) {
        snprintf(reason, sizeof reason,
                 "the sites' columns differ: column %zu is '%s' at rank %d, but not at rank 0",
                 i + 1, data->names[i], tutti_rank(comm));
        if (expected[i] != checksum(data->names[i]))
            fail(reason);
    }
    free(expected);
}

/* Term 0 is the intercept, and term j is column j - 1. */
static double term(const double *row, size_t j)
{
    return j == 0 ? 1 : row[j - 1];
}

static void sum_over_rows(const csv_table *data, const double *model, double *gradient,
                          double *hessian)
{
    const size_t n = data->columns;
    for (size_t i = 0; i < data->rows; i++) {
        const double *row = data->values + i * n;
        const double sign = row[n - 1] != 0 ? 1 : -1;
        double score = 0;
        for (size_t j = 0; j < n; j++)
            score += model[j] * term(row, j);
        const double miss = 1 / (1 + exp(sign * score)); /* the chance given to the wrong label */
        for (size_t j = 0; j < n; j++) {
            gradient[j] += sign * miss * term(row, j);
            for (size_t k = j; k < n; k++)
                hessian[j * n + k] += miss * (1 - miss) * term(row, j) * term(row, k);
        }
    }
}

/* Solves hessian * x = vector in place by Cholesky's method, from the upper triangle. */
static bool solve(double *hessian, double *vector, size_t n)
{
    for (size_t j = 0; j < n; j++) {
        double *row = hessian + j * n;
        const double diagonal = row[j];
        for (size_t i = 0; i < j; i++) {
            for (size_t k = j; k < n; k++)
                row[k] -= hessian[i * n + j] * hessian[i * n + k];
            vector[j] -= hessian[i * n + j] * vector[i];
        }
        if (!(row[j] > 1e-12 * diagonal))
            return false;
        const double root = sqrt(row[j]);
        for (size_t k = j; k < n; k++)
            row[k] /= root;
        vector[j] /= root;
    }
    for (size_t j = n; j-- > 0;) {
        for (size_t k = j + 1; k < n; k++)
            vector[j] -= hessian[j * n + k] * vector[k];
        vector[j] /= hessian[j * n + j];
    }
    return true;
}

/* Returns the number of steps. `sums` has room for the gradient, then the Hessian. */
static int fit(const csv_table *data, double *model, double *sums)
{
    const size_t n = data->columns;
    for (int steps = 1; steps <= MOST_STEPS; steps++) {
        memset(sums, 0, (n + n * n) * sizeof *sums);
        sum_over_rows(data, model, sums, sums + n);
        check(tutti_allreduce(comm, sums, sums, n + n * n, TUTTI_F64, TUTTI_SUM));
        if (!solve(sums + n, sums, n))
            break;
        bool settled = true;
        for (size_t j = 0; j < n; j++) {
            model[j] += sums[j];
            settled &= fabs(sums[j]) <= 1e-8 * (1 + fabs(model[j]));
        }
        if (settled)
            return steps;
    }
    fail("the fit does not converge: a column is constant, follows from the others, or separates "
         "the labels");
}

int main(int argc, char **argv)
{
    if (argc != 2 || argv[1][0] == '-') {
        fputs("usage: logistic_regression FILE.csv, where {rank} in FILE stands for the rank\n",
              stderr);
        return 2;
    }
    check(
        tutti_init(NULL, &comm)); /* TUTTI_CONFIG says where the others are, and on which backend */
    const int rank = tutti_rank(comm);

    csv_table data;
    if (!csv_read(argv[1], rank, &data))
        fail(data.error);
    fprintf(stderr, "rank %d: %zu rows used, %zu skipped for missing values\n", rank, data.rows,
            data.skipped);
    check_columns(&data);
    uint64_t rows = data.rows;
    check(tutti_allreduce(comm, &rows, &rows, 1, TUTTI_U64, TUTTI_SUM));
    if (rows == 0)
        fail("no site has a complete row");

    const size_t n = data.columns;
    double *model = calloc(n + n + n * n, sizeof *model);
    if (!model)
        fail("out of memory");
    const int steps = fit(&data, model, model + n);
    check(tutti_disconnect(comm));
    tutti_finalize(comm);

    if (rank == 0) {
        fprintf(stderr, "converged in %d steps on %" PRIu64 " rows\n", steps, rows);
        for (size_t j = 0; j < n; j++)
            printf("%s\t%.17g\n", j == 0 ? "intercept" : data.names[j - 1], model[j]);
    }
    free(model);
    csv_free(&data);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
