#include "network.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

size_t network_size(const network *net)
{
    return net->hidden * (net->inputs + 2) + 1;
}

void network_start(network *net)
{
    uint64_t state = 1; /* rand() differs from one C library to the next */
    for (size_t i = 0; i < network_size(net); i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        net->weights[i] = ((double)(state >> 11) * 0x1p-52 - 1) / sqrt((double)net->inputs + 1);
    }
}

static double activation(const double *unit, const double *row, size_t inputs)
{
    double sum = unit[0];
    for (size_t j = 0; j < inputs; j++)
        sum += unit[1 + j] * row[j];
    return tanh(sum);
}

static double add_row(const network *net, const double *row, double *gradient)
{
    const size_t n = net->inputs;
    const size_t last = network_size(net) - 1;
    double score = net->weights[last];
    for (size_t at = 0; at < last; at += n + 2)
        score += net->weights[at + n + 1] * activation(net->weights + at, row, n);

    const double error = 1 / (1 + exp(-score)) - row[n];
    gradient[last] += error;
    for (size_t at = 0; at < last; at += n + 2) {
        const double output = activation(net->weights + at, row, n);
        const double slope = error * net->weights[at + n + 1] * (1 - output * output);
        gradient[at] += slope;
        for (size_t j = 0; j < n; j++)
            gradient[at + 1 + j] += slope * row[j];
        gradient[at + n + 1] += error * output;
    }
    /* log(1 + exp(score)) - label * score, in a form that cannot overflow */
    return fmax(score, 0) + log1p(exp(-fabs(score))) - row[n] * score;
}

double network_gradient(const network *net, const csv_table *data, double *gradient)
{
    double loss = 0;
    memset(gradient, 0, network_size(net) * sizeof *gradient);
    for (size_t i = 0; i < data->rows; i++)
        loss += add_row(net, data->values + i * data->columns, gradient);
    return loss;
}
