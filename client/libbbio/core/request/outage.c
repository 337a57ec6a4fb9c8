#include "core/request/outage.h"

#include "core/request/piece.h"
#include "core/session/session.h"
#include "core/sys.h"

#define RETRY_MIN_NS (2 * BB_NS_PER_MS)
#define RETRY_MAX_NS (250 * BB_NS_PER_MS)
#define TELL_AFTER_NS (2 * BB_NS_PER_SEC)
#define PATIENCE_MIN_NS BB_NS_PER_SEC
#define BUSY_MIN_NS (200 * BB_NS_PER_US)
#define BUSY_MAX_NS (50 * BB_NS_PER_MS)

int
outage_complain(struct target *target, int status, const struct bb_error *why)
{
	control_lock(target);
	target->message = *why;
	control_unlock(target);
	return status;
}

uint64_t
outage_patience_ns(const struct target *target, const struct outage *outage)
{
	uint64_t now_ns = sys_now_ns();
	uint64_t spent_ns = outage->since_ns != 0 ? now_ns - outage->since_ns : 0;

	if (now_ns < target->hopeless_until_ns || spent_ns > target->client->options.timeout_ns) {
		return PATIENCE_MIN_NS;
	}
	return bb_max(target->client->options.timeout_ns - spent_ns, PATIENCE_MIN_NS);
}

int
outage_note(struct target *target, struct outage *outage, int status, uint64_t began_ns)
{
	uint64_t now_ns = sys_now_ns();
	bool first = outage->since_ns == 0;
	struct bbio_message message;

	if (status == -BB_EREFERRED) {
		return status;
	}
	target->client->speaker = target;
	if (status == -EMFILE) {
		return status;
	}
	outage->since_ns = first ? began_ns : outage->since_ns;

	uint64_t spent_ns = now_ns - outage->since_ns;
	/*
	 * A channel works `began_ns` out from its polls, so a second attempt may seem to precede the first.
	 */
	uint64_t spent_before_ns = began_ns - bb_min(began_ns, outage->since_ns);

	/*
	 * An attempt may fail on a connection that was dead although the target was back. So every call gets
	 * a second attempt, and its last is one that begins when the time is up.
	 */
	if (status == -EAGAIN && !first &&
	    (spent_before_ns >= target->client->options.timeout_ns || now_ns < target->hopeless_until_ns)) {
		if (now_ns >= target->hopeless_until_ns) {
			target->hopeless_until_ns = now_ns + target->client->options.timeout_ns;
		}
		status = -EIO;
	}
	if ((status != -EAGAIN || spent_ns >= TELL_AFTER_NS) && !outage->told && bbio_hooks->tell != NULL &&
	    bbio_last_message(target->client, &message)) {
		outage->told = true;
		bbio_hooks->tell(message.text);
	}
	outage->retry_ns = first ? now_ns : now_ns + bb_min(bb_max(spent_ns / 4, RETRY_MIN_NS), RETRY_MAX_NS);
	return status == -EAGAIN ? 0 : status;
}

void
outage_end(struct target *target, struct outage *outage)
{
	if (outage->since_ns != 0 ||
	    atomic_load_explicit(&target->hopeless_until_ns, memory_order_relaxed) != 0) {
		*outage = (struct outage){0};
		target->hopeless_until_ns = 0;
	}
}

bool
outage_busy(struct target *target, struct bbio_io *io)
{
	struct progress *progress = progress_of(io);

	if (io->error == -BB_EUNSURE) {
		io->error = map_vouch(target) ?: -BB_EBUSY;
	}
	if (io->error != -BB_EBUSY) {
		return false;
	}
	uint64_t now_ns = sys_now_ns();

	progress->busy_since_ns = progress->busy_since_ns ?: now_ns;
	if (now_ns - progress->busy_since_ns > bb_max(target->client->options.timeout_ns, PATIENCE_MIN_NS)) {
		io->error = -EIO;
		return false;
	}
	progress->again_ns = now_ns + bb_min(BUSY_MIN_NS << progress->busy_count / 2, BUSY_MAX_NS);
	progress->busy_count += BUSY_MIN_NS << progress->busy_count / 2 < BUSY_MAX_NS;
	piece_rewind(io);
	return true;
}

bool
bbio_last_message(struct bbio *client, struct bbio_message *message)
{
	struct target *target = client->speaker;

	control_lock(target);
	memcpy(message->text, target->message.text, sizeof(message->text));
	control_unlock(target);
	return message->text[0] != '\0';
}
