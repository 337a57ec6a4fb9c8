#!/usr/bin/env bash
# describe.sh client|target|tools name|control: a part's package name, or its own fields of the control file.
set -euo pipefail

name=$([[ $1 == target ]] && echo bbtarget || echo "bbtarget-$1")
if [[ $2 == name ]]; then
	echo "$name"
	exit
fi
echo "Package: $name"
case $1 in
client)
	cat <<-END
		Depends: $LIBRARIES
		Recommends: fuse3
		Description: burst buffer for HPC - for compute nodes
		 bbrun and the preload library, bbmount, bbstage, the C library and the manual.
		 It needs no SPDK.
	END
	;;
target)
	cat <<-END
		Depends: $LIBRARIES, python3 (>= 3.11), bbtarget-client (= $VERSION)
		Recommends: python3-argcomplete, python3-prometheus-client
		Suggests: munge, bbtarget-tools
		Description: burst buffer for HPC - for storage nodes
		 The SPDK application that shares NVMe between jobs by policy, bbctl, and the
		 scripts for Slurm.
	END
	;;
tools)
	cat <<-END
		Depends: $LIBRARIES, python3-matplotlib, util-linux, bbtarget (= $VERSION)
		Suggests: python3-scipy, python3-seaborn, python3-statsmodels
		Description: burst buffer for HPC - demo, fio and SPDK's tools
		 bbdemo, bbkit, the fio engine with the fio that it was built for, spdk_top
		 and spdk-rpc.
	END
	;;
esac
