/*
 * bbfsck, which `bbctl fsck` runs: checks the store on stopped devices, and copies out what is readable. It
 * opens the devices for reading only. One thread, and every call runs to its end.
 */
#pragma once

#include "bbfs/bbfs.h"

/* ---- main.c ---- */

/* Each prints one line, with control characters replaced. The second makes the exit status 1. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
__attribute__((format(printf, 1, 2))) void report_fault(const char *format, ...);

/* ---- store.c ---- */

int store_add_device(const char *path, struct bb_error *error);
int store_mount(enum bbfs_mount_mode mode, struct bbfs **fs, struct bb_error *error);

/*
 * Reads and checks a file's data, reports each damaged range under `path`, and writes the rest to `fd` unless
 * that is -1. Returns 0, or why the writing failed.
 */
int store_read_file(struct bbfs *fs, uint64_t ino, const char *path, int fd);

/* ---- copy.c ---- */

/* Copies every file into the empty directory `fd`, under files/, stripes/ or else lost+found/. */
void copy_all(struct bbfs *fs, int fd);
