/*
 * The library's own descriptors. They are close-on-exec, have high numbers, and seem closed to the program.
 * One gives way when the program names its number in dup2. Also decides when the core may enter the fabric.
 */
#pragma once

#include "process.h"

/* Gives the core its hooks. */
void hidden_init(void);

/* Moves a new descriptor out of the way, and returns its number. */
int hidden_place(struct process *process, int fd, enum holder holder);

/* Marks it where it is. */
void hidden_mark(struct process *process, int fd, enum holder holder);

/* A close-on-exec duplicate with a high number, or a negative errno. */
int hidden_duplicate(int fd);

void hidden_close(struct process *process, int fd);

/* Has the fabric close this descriptor of its own, or fails with -EBUSY. */
int hidden_close_fabric_descriptor(struct process *process, int fd);

/* For the calls by which the fabric makes and closes descriptors. */
call_fn hidden_serve_creation, hidden_serve_close;

/* In a forked child: closes the parent's connections. The mutex is not needed. */
void hidden_close_inherited(struct process *process);

/* For the rest of the process's life, all calls go over the control socket. */
void hidden_forbid_fabric(void);

/* Whether another thread is inside the fabric, and so may hold its locks. */
bool hidden_fabric_is_busy(void);
