#!/usr/bin/env bash
# In the guest: sets up hugepages and soft-RoCE, runs the tests, and leaves their status in /results.
set -euo pipefail

echo 'root:x:0:0::/:/bin/sh' >/etc/passwd
# Without this line, libfabric finds no verbs device.
echo '127.0.0.1 localhost' >/etc/hosts
echo 640 >/proc/sys/vm/nr_hugepages

# Soft-RoCE does not run on loopback. Both ends of this cable are in the guest.
ip link set lo up
ip link add veth0 up type veth peer name veth1
ip link set veth1 up
ip address add 192.0.2.1/24 dev veth0
rdma link add rxe0 type rxe netdev veth0

# SPDK insists on reading a configuration for OpenSSL, and the usual one is outside /usr.
export OPENSSL_CONF=/dev/null

cd /checkout
status=0
BB_BUILD=/build PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 xargs -d '\n' -a /arguments \
	python3 -B -m pytest -o testpaths=test/vm -vv --durations=0 --color=no >/dev/ttyS1 2>&1 || status=$?
echo $status >/results/status
/busybox poweroff -f
