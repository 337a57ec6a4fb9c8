/* From a request's paths to places in the store. */
#include <errno.h>
#include <string.h>

#include "meta/clients/open_files.h"
#include "meta/meta.h"
#include "meta/ops/ops.h"

int
call_resolve(struct meta *meta, struct call *call, unsigned which, enum bbfs_follow follow,
	     struct bbfs_place *place)
{
	const struct bb_file *base = which == 0 ? &call->wire->file : call->request->payload.arguments;
	int rc = which == 0 ? 0 : files_check(meta->clients, call->session, base, 0);

	rc = rc ?: trees_resolve(meta, call, which, base->ino ?: BBFS_ROOT, follow, place);
	if (rc == BBFS_ESCAPED) {
		call->request->reply.value = which;
		request_set_result(call->request,
				   (size_t)(stpcpy(call->result, place->escape) - (char *)call->result));
		return -BB_EESCAPED;
	}
	return rc;
}

int
call_find(struct meta *meta, struct call *call, uint64_t *ino)
{
	struct bbfs_place place;
	int rc = call_resolve(meta, call, 0,
			      call->wire->flags & BB_FLAG_NOFOLLOW ? BBFS_NOFOLLOW : BBFS_FOLLOW, &place);

	*ino = rc == 0 ? place.ino : 0;
	return rc == 0 && *ino == 0 ? -ENOENT : rc;
}

int
op_locate(struct meta *meta, struct call *call)
{
	enum bbfs_follow follow = call->wire->flags & BB_FLAG_NOFOLLOW ? BBFS_NOFOLLOW : BBFS_FOLLOW;
	struct bbfs_place place;

	return call_resolve(meta, call, 0, call->wire->arg.flags & BB_LOCATE_ENTRY ? BBFS_ENTRY_ONLY : follow,
			    &place);
}
