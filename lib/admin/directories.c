#include "admin/directories.h"

#include <fcntl.h>
#include <string.h>

#include "util/util.h"

/*
 * The directory has no permissions until it has been handed over. If the target stops before that, the mode
 * of 0 tells the next try that the directory is half made, and not root's own.
 */
int
directories_make(struct admin_task *task)
{
	struct directory_order *order = BB_CONTAINER_OF(task, struct directory_order, task);
	struct ns *ns = task->ns;
	const struct ns_at at = {.path = order->path, .nofollow = true};
	struct ns_file directory;
	struct stat st;

	order->path[1 + strcspn(order->path + 1, "/")] = '\0';

	int rc = ns_mkdir(ns, &at, 0);

	if (rc == 0 || rc == -EEXIST) {
		rc = ns_open(ns, &at, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, &directory, &st);
	}
	if (rc != 0) {
		return bb_fail(&task->error, rc, "cannot make %.300s: %s", order->path, strerror(-rc));
	}
	bool unfinished = (st.st_mode & ALLPERMS) == 0 && (st.st_uid == 0 || st.st_uid == order->uid);

	if (unfinished || (order->mode != 0 && st.st_uid == order->uid)) {
		rc = ns_chown(ns, NS_FILE(&directory), order->uid, order->gid)
			     ?: ns_chmod(ns, NS_FILE(&directory), order->mode ?: S_IRWXU);
	}
	ns_close(ns, &directory);
	if (!unfinished && st.st_uid != order->uid) {
		return bb_fail(&task->error, -EEXIST, "%.300s exists, and belongs to uid %u", order->path,
			       st.st_uid);
	}
	return rc == 0 ? 0
		       : bb_fail(&task->error, rc, "cannot hand over %.300s: %s", order->path, strerror(-rc));
}

int
directories_set_root_mode(struct admin_task *task)
{
	int rc = ns_chmod(task->ns, NS_PATH("/"), BB_CONTAINER_OF(task, struct directory_order, task)->mode);

	return rc == 0 ? 0 : bb_fail(&task->error, rc, "cannot change the root's mode: %s", strerror(-rc));
}
