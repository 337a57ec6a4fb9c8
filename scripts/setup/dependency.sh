#!/usr/bin/env bash
# dependency.sh spdk|libfabric|fio|glibcs|services DIR: builds one dependency from Debian's packages into DIR.
# DIR/.built marks success. Checkouts that share a cache take turns, and the second finds the work done.
set -euo pipefail

name=$1
dest=$2
# SPDK's build needs Debian's Python modules, which another python3 on the PATH would not see.
export PATH=/usr/bin:/bin:/usr/sbin:/sbin
unset MAKEFLAGS MAKELEVEL MFLAGS CFLAGS CPPFLAGS LDFLAGS
umask 022
jobs=$(nproc)

give_up() {
	echo "$name: $1. To use your own copy, set ${name^^}_DIR." >&2
	exit 1
}

# step TITLE COMMAND...: runs a long command into the log, with a sign of life every few seconds.
step() {
	local title=$1 start=$SECONDS
	shift
	printf '%s: %s ' "$name" "$title"
	"$@" >>"$log" 2>&1 &
	local pid=$! ticks=0
	while kill -0 "$pid" 2>/dev/null; do
		sleep 0.2
		((++ticks % 25)) || printf .
	done
	if ! wait "$pid"; then
		echo " failed"
		tail -n 25 "$log" >&2
		give_up "$title failed; the whole log is $log"
	fi
	echo " $((SECONDS - start)) s"
}

# from_suite deb|deb-src SUITE WORD...: runs apt-get in $work, on a signed suite and with a private state.
from_suite() {
	local apt=$work/apt-$2 mirror
	# shellcheck disable=SC2016 # $(REPO_URI) is apt's placeholder.
	local ask=(apt-get indextargets --format '$(REPO_URI)')
	mirror=$("${ask[@]}" 'Origin: Debian' 'Label: Debian' | sed -n 1p)
	# Before the first apt-get update there is no release information to select by.
	[[ -n $mirror ]] || mirror=$("${ask[@]}" --no-release-info | grep -v security | sed -n 1p)
	mkdir -p "$apt"/{lists/partial,cache,parts}
	touch "$apt/status"
	echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >"$apt/list"
	local options=(-o "Dir::Etc::sourcelist=$apt/list" -o "Dir::Etc::sourceparts=$apt/parts"
		-o "Dir::State::lists=$apt/lists" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt/cache"
		-o Acquire::Retries=3)
	cd "$work"
	apt-get "${options[@]}" update && apt-get "${options[@]}" "${@:3}"
}

# download PACKAGE SUITE: fetches a source tarball.
download() {
	from_suite deb-src "$2" source --download-only --tar-only "$1"
}

# unpack PACKAGE SUBDIRECTORY VERSION-FILE PATTERN: leaves in $work/src the first suite's copy whose
# VERSION-FILE has a line that matches PATTERN.
unpack() {
	local suite depth cause="the source could not be fetched"
	depth=$(tr -cd / <<<"$2" | wc -c)
	for suite in forky sid; do
		rm -rf "$work/src" "$work"/*.orig.tar.*
		mkdir -p "$work/src"
		(step "fetching $1 from $suite" download "$1" "$suite") || continue
		(step unpacking tar -xf "$work/$1"_*.orig.tar.?z -C "$work/src" --no-same-owner \
			--strip-components=$((depth + 1)) --no-wildcards-match-slash --wildcards "*$2") || continue
		grep -Eq "$4" "$work/src/$3" && cd "$work/src" && return
		echo "$name: the version in $suite is not a supported one"
		cause="Debian offers no supported version"
	done
	give_up "$cause"
}

# keep_licences FILE...: copies these from the source tree, for `make install` to ship.
keep_licences() {
	mkdir -p "$dest/licences"
	cp -r --parents "$@" "$dest/licences"
}

install_spdk() {
	# The install's last step, for Python, needs a tool that Debian lacks; all before it is what we use.
	make install || test -x "$dest/bin/nvmf_tgt"
	cp -a dpdk/build/lib/librte_*.a isa-l/.libs/libisal.a isa-l-crypto/.libs/libisal_crypto.a "$dest/lib"
	sed -i -E "s|$PWD/[^ ]*/(lib[a-z_]+\.a)|$dest/lib/\1|g" "$dest"/lib/pkgconfig/*.pc
	mkdir -p "$dest/share/spdk"
	cp -a scripts python "$dest/share/spdk"
}

build_spdk() {
	unpack ceph /src/nvmeof/gateway/spdk VERSION '^26\.'
	# Ceph's tree registers this log component only when it is built with RBD.
	if [[ -f lib/nvmf/subsystem_rbd_resrv.c ]]; then
		printf '\n#include "spdk/log.h"\nSPDK_LOG_REGISTER_COMPONENT(reservation)\n' >>lib/nvmf/subsystem_rbd_resrv.c
	fi
	step configuring ./configure --prefix="$dest" --with-uring --with-rdma --disable-tests \
		--disable-unit-tests --disable-examples --without-vhost --without-virtio --without-nvme-cuse \
		--target-arch=x86-64-v2
	step "compiling (about 4 minutes on 2 cores)" make -j"$jobs"
	step installing install_spdk
	keep_licences LICENSE licenses dpdk/license isa-l/LICENSE isa-l-crypto/LICENSE
}

build_libfabric() {
	unpack libfabric '' configure.ac '^AC_INIT\(\[libfabric\], \[2\.'
	[[ -x configure ]] || step preparing ./autogen.sh
	# Debian's own build pulls in PSM, which costs 200 ms at load and takes over six signals.
	# Embedded means no symbol versions, which would keep its symbols from being hidden.
	step configuring ./configure --prefix="$dest" --enable-only --enable-tcp --enable-verbs --enable-rxm \
		--enable-static --disable-shared --with-pic --without-dlopen --without-uring --without-numa \
		--disable-memhooks-monitor --disable-uffd-monitor --enable-embedded
	step compiling make -j"$jobs" install
	cp src/.libs/libfabric.a "$dest/lib"
	keep_licences COPYING
}

build_fio() {
	unpack fio '' FIO-VERSION-GEN '^DEF_VER=fio-3\.'
	step configuring ./configure --disable-native --disable-rdma --disable-http
	step compiling make -j"$jobs" fio
	# The engine must be compiled against this tree's headers and its config-host.h.
	find . \( -name '*.h' -o -path ./fio \) -exec cp --parents -t "$dest" {} +
	keep_licences COPYING MORAL-LICENSE
}

# Other releases' C libraries, for the tests of the preload's patcher. One that cannot be had is left out.
build_glibcs() {
	local suite
	for suite in bullseye trixie forky; do
		(step "fetching libc6 from $suite" from_suite deb "$suite" download libc6) 2>/dev/null || continue
		dpkg-deb -x "$work"/libc6_*.deb "$dest/$suite"
		rm -rf "$work"/libc6_*.deb "${dest:?}/$suite"/usr/{share,lib/*/gconv}
	done
}

# The system's own Slurm and Prometheus, for the tests. They are only unpacked, so that no service starts.
build_services() {
	local package program
	step "fetching Slurm and Prometheus" from_suite deb "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" \
		download slurmctld slurmd slurm-client slurm-wlm-basic-plugins prometheus
	for package in "$work"/*.deb; do
		dpkg-deb -x "$package" "$dest"
	done
	for program in "$dest"/usr/{sbin,bin}/s*; do
		patchelf --set-rpath "$dest/usr/lib/x86_64-linux-gnu/slurm-wlm" "$program"
	done
	# Slurm's plugins tell the daemons apart by their names.
	for program in "$dest"/usr/sbin/*-wlm; do
		mv "$program" "${program%-wlm}"
	done
}

mkdir -p "$(dirname "$dest")"
exec 9>"$dest.lock"
flock 9
[[ ! -e $dest/.built ]] || exit 0
work=$dest.work
log=$dest.log
rm -rf "$dest" "$work" "$log"
mkdir -p "$dest" "$work"
"build_$name"
cd /
rm -rf "$work"
touch "$dest/.built"
