/*
 * Tells a unit of Type=notify that the target serves, so `systemctl start` returns then, or with its failure.
 */
#pragma once

/* On any thread. It never waits, and does nothing unless NOTIFY_SOCKET is set. */
void systemd_notify_ready(void);
