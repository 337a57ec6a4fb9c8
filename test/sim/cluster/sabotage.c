#include "sim/cluster/sabotage.h"

#include "sim/cluster/site/site.h"

static enum sabotage chosen;

void
sabotage_apply(enum sabotage sabotage)
{
	chosen = sabotage;
	EACH_HOST(host) {
		for (unsigned i = 0; i < host->disk_count; i++) {
			host->disks[i].ignores_flushes = sabotage == SABOTAGE_FLUSHES;
		}
	}
}

/*
 * The linker's --wrap sends the target's calls of bbfs_recall() here. Only a lone target is blinded: in a
 * cluster a client also resends when it is told to wait, so a seed would fail before any fault had struck.
 */
typeof(bbfs_recall) real_recall __asm__("__real_bbfs_recall");
typeof(bbfs_recall) wrapped_recall __asm__("__wrap_bbfs_recall");

bool
wrapped_recall(const struct bbfs *fs, uint64_t request_id, uint64_t *result)
{
	bool is_blind = chosen == SABOTAGE_RESEND_CHECK && g_site.source == SITE_ALONE;

	return !is_blind && real_recall(fs, request_id, result);
}
