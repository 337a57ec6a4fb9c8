#include "proto/stage.h"

#include <errno.h>
#include <string.h>

_Static_assert(sizeof(struct bb_stage_task) == 2344 && sizeof(struct bb_step) == 80, "tasks are fixed");
_Static_assert(sizeof(struct bb_outcome) == 16 && sizeof(struct bb_listed) == 96, "outcomes are fixed");

const struct bb_step *
bb_step_at(const void *bytes, size_t available)
{
	const struct bb_step *step = bytes;

	if (available < sizeof(*step) || step->length < sizeof(*step) || step->length > available ||
	    step->length % BB_RECORD_ALIGN != 0 || step->kind == 0 || step->kind >= BB_STEP_KINDS ||
	    step->side > BB_SIDE_BUFFER) {
		return NULL;
	}
	const char *path = step->paths;
	size_t left = step->length - sizeof(*step);

	for (int i = 0; i < 2; i++) {
		size_t length = strnlen(path, left);

		if (length == left || length >= BB_PATH_MAX) {
			return NULL;
		}
		path += length + 1;
		left -= length + 1;
	}
	return step;
}

const char *
bb_step_other_path(const struct bb_step *step)
{
	return step->paths + strlen(step->paths) + 1;
}

const char *
bb_stage_strerror(int status, enum bb_side side)
{
	switch (-status) {
	case BB_STAGE_ENOBACKING:
		return "The target has no backing directory; start it with --backing";
	case BB_STAGE_EOUTSIDE:
		return "It is not under the target's backing directory";
	case BB_STAGE_EOTHERUSER:
		return "The target is not root, so it acts only for the user who runs it";
	case BB_STAGE_ECHANGED:
		return "It changed while it was being copied";
	case BB_STAGE_EMISMATCH:
		return "The copy does not have the source's checksum";
	case BB_STAGE_ESPECIAL:
		return "It is not a file, a directory or a symbolic link";
	case BB_STAGE_ENOUSER:
		return "The target's node does not know the user";
	case BB_STAGE_EUNSEEN:
		return "Conflict: it was changed or replaced outside the cache";
	case BB_STAGE_EMISSING:
		return "Conflict: it was removed or renamed outside the cache";
	case BB_STAGE_ETAKEN:
		return "Conflict: it was made or changed outside the cache";
	case BB_STAGE_EFILLED:
		return "Conflict: it holds names that the cache has not seen";
	case BB_EESCAPED:
		return "It leads out of the burst buffer";
	case EXDEV:
		return side == BB_SIDE_BACKING ? "It leads out of the backing directory" : strerror(EXDEV);
	default:
		return strerror(-status);
	}
}
