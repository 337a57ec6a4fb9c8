/*
 * The first stage of each kind of call. Each returns CALL_PASS, CALL_SERVE, or the result of making the call.
 */
#pragma once

#include "preload/hook/call.h"

call_fn filter_descriptors;
call_fn filter_paths;
call_fn filter_if_used;
call_fn filter_chdir;
call_fn filter_getcwd;
call_fn filter_exec;
call_fn filter_clone;
call_fn filter_umask;
call_fn filter_identity;
call_fn filter_mmap;
call_fn filter_mapped_range;
call_fn filter_mremap;
call_fn filter_recvmsg;
