#!/bin/sh
# SPDK's own JSON-RPC client, from the copy that bbtarget was built with.
exec python3 -B "$(dirname "$(readlink -f "$0")")/spdk/scripts/rpc.py" "$@"
