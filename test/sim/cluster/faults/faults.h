/* The faults that strike during a round. Each ends by itself, after a time that is drawn by chance. */
#pragma once

#include "sim/cluster/site/site.h"

/* Once the plan has been drawn. */
void faults_draw_weights(void);

/* Draws the round's faults. Each strikes during one of its next `call_count` calls. */
void faults_arm(unsigned call_count);

/* A call of the random workload has begun. */
void faults_note_call(void);

/*
 * A reply to a call that changes something is leaving. That is the worst moment for a fault, since the change
 * has been made and the client does not know it, and so half of them wait for it.
 */
void faults_note_reply(struct host *replier, struct node *hearer);

/* The target that is running has given a drive a command. */
void faults_note_command(void);
bool faults_await_commands(void);

/* Drops those that have yet to strike. */
void faults_disarm(void);

bool faults_are_over(void);
