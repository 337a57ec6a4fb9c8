/*
 * The simulated etcd, which stands behind cluster/etcd.h: one server, which every node can reach while it is
 * * there.
 */
#pragma once

#include <stdbool.h>

/*
 * Calls fail until it is back, and one that is under way may or may not have taken effect. These are counted.
 */
void etcd_server_leave(void);
void etcd_server_return(bool has_lost_data);
