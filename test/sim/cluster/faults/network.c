/* What happens between the nodes. */
#include "sim/cluster/machine/network.h"

#include "sim/cluster/faults/fault.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/etcd.h"
#include "sim/cluster/machine/trace.h"

static void
for_each_link(const struct fault *fault, void (*change)(unsigned from, unsigned to))
{
	for (unsigned from = 0; from < NODES_MAX; from++) {
		for (unsigned to = 0; to < NODES_MAX; to++) {
			bool is_forward = (fault->from_nodes >> from & 1) && (fault->to_nodes >> to & 1);
			bool is_back = (fault->from_nodes >> to & 1) && (fault->to_nodes >> from & 1);

			if (is_forward || (is_back && !fault->is_one_way)) {
				change(from, to);
			}
		}
	}
}

/* One node or two are cut off, from all the others or from some. */
static bool
partition(struct fault *fault)
{
	uint32_t side = 1u << fault_pick_node(fault)->index;

	side |= chance_one_in(4) ? 1u << fault_pick_node(fault)->index : 0;

	uint32_t others = ~side & (chance_one_in(2) ? UINT16_MAX : chance_below(UINT16_MAX));
	bool is_outward = chance_one_in(2);

	fault->from_nodes = is_outward ? side : others;
	fault->to_nodes = is_outward ? others : side;
	fault->is_one_way = chance_one_in(3);
	fault->incident->nodes = side | others;
	TRACE(TRACE_CALLS, "fault: partition from the nodes %#x to %#x%s", fault->from_nodes, fault->to_nodes,
	      fault->is_one_way ? "" : ", and back");
	for_each_link(fault, network_cut);
	return true;
}

static bool
heal_partition(struct fault *fault)
{
	for_each_link(fault, network_mend);
	return true;
}

static bool
break_connections(struct fault *fault)
{
	const struct node *node = fault_pick_node(fault);

	TRACE(TRACE_CALLS, "fault: %s: %s", fault->kind->name, node->name);
	network_break(node, chance_between(1, 3));
	return true;
}

static bool
take_etcd_away(struct fault *fault)
{
	TRACE(TRACE_CALLS, "fault: %s", fault->kind->name);
	etcd_server_leave();
	return true;
}

static bool
bring_etcd_back(struct fault *fault)
{
	(void)fault;
	etcd_server_return(chance_one_in(3));
	return true;
}

const struct fault_kind fault_partition = {"partition", 4, INCIDENT_CUT, partition, heal_partition};
const struct fault_kind fault_break_connections = {"break connections", 4, INCIDENT_OUTAGE, break_connections,
						   NULL};
const struct fault_kind fault_take_etcd_away = {"take etcd away", 3, INCIDENT_OUTAGE, take_etcd_away,
						bring_etcd_back};
