/* The model that fedavg trains: one hidden layer of tanh units, and a logistic output. Nothing here
 * communicates, so put your own model in its place. */
#ifndef NETWORK_H
#define NETWORK_H

#include "csv.h"

typedef struct {
    size_t inputs, hidden;
    /* For each hidden unit its bias, a weight for each input, and its weight in the output. Last,
     * the output's bias. */
    double *weights;
} network;

size_t network_size(const network *net); /* the number of weights */

/* Small random weights, the same at every site and in every run. */
void network_start(network *net);

/* Returns the log loss summed over the rows, and writes that sum's gradient. A row holds the
 * inputs, and then a label of 0 or 1. */
double network_gradient(const network *net, const csv_table *data, double *gradient);

#endif
