#!/usr/bin/env bash
# Checks that each part of the tree includes only the parts that it may depend on.
set -euo pipefail
cd "$(dirname "$0")/.."

layers='util|backing|proto|cluster|fabric|bbfs|fairshare|bdev|spdk|rdma'
status=0

# may_include FOLDER LAYERS
may_include() {
	[[ -d $1 ]] || return 0
	if grep -rnE "^#include [\"<](\.\./)*($layers)/" "$1" | grep -vE "#include [\"<]($2)/"; then
		echo "$1 may include only: ${2//|/, }" >&2
		status=1
	fi
}

may_include lib/util 'util'
may_include lib/proto 'util|proto'
may_include lib/cluster 'util|proto|cluster'
may_include lib/fabric 'util|fabric|rdma'
may_include lib/backing 'util|backing'
may_include lib/bbfs 'util|bbfs'
may_include lib/fairshare 'util|fairshare'
may_include lib/bdev 'util|bbfs|fairshare|bdev|spdk'
may_include lib/bdev/fairshare 'util|fairshare|bdev/fairshare|spdk'
may_include client 'util|proto|cluster|fabric'
may_include client/libbbio 'util|proto|fabric'
may_include app/bbfsck 'util|bbfs'
may_include app 'util|backing|proto|cluster|fabric|bbfs|fairshare|bdev|spdk'

if grep -rn '^#include <uthash\.h>' lib app client test | grep -v '^lib/util/hash\.h:'; then
	echo "include util/hash.h in place of uthash.h" >&2
	status=1
fi
exit $status
