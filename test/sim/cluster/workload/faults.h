/* The faults that strike during a round. Each ends by itself, after a time that is drawn by chance. */
#pragma once

#include "sim/cluster/workload/client.h"

/* `is_long` if faults may outlast the clients' timeout. */
unsigned fault_usual_weight(unsigned kind, bool is_long);

/* Draws the round's faults. Each strikes just after one of its next `op_count` calls has begun. */
void faults_arm(unsigned op_count);

/* For g_call_begun. */
void faults_note_call(void);

/* Drops those that have yet to strike. */
void faults_disarm(void);

bool faults_are_over(void);
