/* Arithmetic that wraps, on unsigned integers of 1, 2, 4, 8 or 16 bytes . */
#ifndef TUTTI_FEDERATED_SECURE_LANES_H
#define TUTTI_FEDERATED_SECURE_LANES_H

#include "reduce/reduce.h"

__extension__ typedef unsigned __int128 tutti_u128;
__extension__ typedef __int128 tutti_i128;

tutti_kernel tutti_lane_adder(size_t lane_bytes);
/* out = a - b */
tutti_kernel tutti_lane_subtracter(size_t lane_bytes);

#endif
