/* The proof that the simulator can fail. The product has no switch for any of this. */
#pragma once

/* A safety mechanism to take away, which must make some seeds fail. */
enum sabotage {
	SABOTAGE_NONE,
	SABOTAGE_FLUSHES,      /* the drives report flushes as done, and do nothing */
	SABOTAGE_RESEND_CHECK, /* the stores know no call again when it is resent */
};

/* Once the site has been drawn. */
void sabotage_apply(enum sabotage sabotage);
