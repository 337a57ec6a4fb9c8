#!/bin/sh
# The target is neither started nor restarted: it has no devices until the operator names them.
set -e
if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
