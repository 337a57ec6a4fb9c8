/* The first stage of each kind of call. Each returns CALL_PASS, CALL_SERVE, or the result of making the call.
 */
#pragma once

#include "preload/hook/call.h"

call_fn screen_descriptors;
call_fn screen_paths;
call_fn screen_if_used;
call_fn screen_chdir;
call_fn screen_getcwd;
call_fn screen_exec;
call_fn screen_clone;
call_fn screen_umask;
call_fn screen_identity;
call_fn screen_mmap;
call_fn screen_mapped_range;
call_fn screen_mremap;
call_fn screen_recvmsg;
