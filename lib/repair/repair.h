/* Draining a target, and collecting garbage. On the store's reactor. */
#pragma once

#include "rpc/call.h"

struct repair {
	struct env *env;
	struct store *store;
	struct server *server;
	struct cluster *cluster;
	struct data *data;
	struct clients *clients;
	struct meta *meta;
};

typedef int repair_handler(struct repair *repair, struct call *call);

repair_handler op_check_objects, op_vacate, op_hand_over;
