/* The last filter for local paths: a symbolic link may lead one into the mount. */
#pragma once

#include "preload/hook/call.h"

/* The paths are readable, and none has the mount's name in it. */
call_fn filter_links;
