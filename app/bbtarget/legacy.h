/* What the libraries still reach for in the application, until each has its own context. */
#pragma once

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lifecycle.h"
#include "options.h"
#include "spdk/queue.h"
#include "spdk/thread.h"
#include "target/target.h"
#include <unistd.h>

#define log_line(...) env_log(g_target.env, __VA_ARGS__)
#define reactor_of_store() store_reactor(g_target.server)
