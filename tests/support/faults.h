/* Makes the library's own allocations and system calls fail, one at a time. The linker sends them
 * through faults.c. */
#ifndef TESTS_SUPPORT_FAULTS_H
#define TESTS_SUPPORT_FAULTS_H

#include <stdatomic.h>
#include <stdint.h>

enum { MOST_FAULTS = 2048 };

/* Shared between the runs of a sweep. A fault is the nth call from one place in the code. */
typedef struct {
    atomic_int count;
    struct {
        uintptr_t place;
        int turn;
    } tried[MOST_FAULTS];
} fault_ledger;

/* From now on this process counts its allocations, and fails the first call that the ledger lacks.
 * With NULL it only counts. */
void faults_arm(fault_ledger *ledger);
long faults_allocations(void);
long faults_live_allocations(void);

#endif
