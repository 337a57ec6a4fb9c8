#!/usr/bin/env bash
# install.sh client|target|tools DESTDIR PREFIX FILE...: installs these files of the build, and what goes with
# them. mk/install.mk runs it, with VERSION, BUILD, PYTHON and the dependencies' folders in the environment.
set -euo pipefail
umask 022

part=$1
prefix=${3%/}
root=$2$prefix
here=$(dirname "$0")
doc=$root/share/doc/$("$here/describe.sh" "$part" name)

if [[ $3 != /* || $3 == *[[:space:]:\|\&\\]* ]]; then
	echo "PREFIX=$3 cannot be used: give an absolute path with no space, colon, |, & or backslash" >&2
	exit 1
fi

# fill TEMPLATE DESTINATION [MODE]
fill() {
	sed -e "s|@PREFIX@|$prefix|g" -e "s|@VERSION@|$VERSION|g" -e "s|@PYTHON@|$PYTHON|g" "$here/$1" |
		install -D -m "${3:-644}" /dev/stdin "$2"
}

# copy_tree SOURCE DESTINATION
copy_tree() {
	rm -rf "$2"
	mkdir -p "$(dirname "$2")"
	cp -rL --preserve=mode "$1" "$2"
	find "$2" -name __pycache__ -prune -exec rm -rf {} +
	chmod -R u+w,go-w,a+rX "$2"
}

install_product() {
	local name=${1#"$BUILD"/}
	local to=$root/${name/#tools\//lib/bbtarget/tools/}

	if [[ $name != tools/* && -L $1 ]]; then
		mkdir -p "$(dirname "$to")"
		cp -P --remove-destination "$1" "$to"
	elif [[ -d $1 ]]; then
		copy_tree "$1" "$to"
	elif [[ -e $1 ]]; then # a site's own SPDK may lack a tool
		install -D -m "$([[ -x $1 && $1 != *.so ]] && echo 755 || echo 644)" "$1" "$to"
	fi
	if [[ $name == bin/* ]]; then
		"$here/manpage.sh" "$1" | install -D -m 644 /dev/stdin "$root/share/man/man1/${name#bin/}.1"
	fi
}

# licence NAME SOURCE: of something that is bundled.
licence() {
	if [[ -d $2 ]]; then
		copy_tree "$2" "$doc/licences/$1"
	elif [[ -f $2 ]]; then
		install -D -m 644 "$2" "$doc/licences/$1/$(basename "$2")"
	else
		echo "warning: there is no $2; put $1's licence in $doc/licences before you pass this on" >&2
	fi
}

# The client has ISA-L's CRC from SPDK's tree. A site's own libfabric is not bundled.
install_client() {
	install -D -m 644 client/libbbio/bbio.h "$root/include/bbio.h"
	fill bbio.pc.in "$root/lib/pkgconfig/bbio.pc"
	fill modulefile.in "$root/share/modules/modulefiles/bbtarget/$VERSION"
	install -D -m 644 -t "$doc" ./*.md
	copy_tree doc "$doc/doc"
	licence isa-l "$SPDK_DIR/licences/isa-l"
	[[ -z $LIBFABRIC_DIR ]] || licence libfabric "$LIBFABRIC_DIR/licences"
}

install_target() {
	fill bbtarget.service.in "$root/lib/systemd/system/bbtarget.service"
	fill bbtarget-exporter.service.in "$root/lib/systemd/system/bbtarget-exporter.service"
	fill bbtarget.default "$root/share/bbtarget/bbtarget.default"
	install -D -m 644 "$here/bbctl.bash" "$root/share/bash-completion/completions/bbctl"
	licence spdk "$SPDK_DIR/licences"
	[[ -z $LIBFABRIC_DIR ]] || licence libfabric "$LIBFABRIC_DIR/licences"
	licence lp_solve /usr/share/doc/liblpsolve55-dev/copyright
	licence lp_solve /usr/share/common-licenses/LGPL-2.1
	licence uthash /usr/share/doc/uthash-dev/copyright
}

install_tools() {
	copy_tree scripts/perf/bbperf "$root/lib/bbtarget/python/bbperf"
	fill bbdemo.in "$root/bin/bbdemo" 755
	PYTHONPATH=app/bbctl "$here/manpage.sh" "$root/bin/bbdemo" |
		install -D -m 644 /dev/stdin "$root/share/man/man1/bbdemo.1"
	licence fio-bbio client/fio/COPYING
	licence fio "$FIO_DIR/licences"
	licence spdk "$SPDK_DIR/licences"
}

for file in "${@:4}"; do
	install_product "$file"
done
"install_$part"
cat LICENSE "$here/bundled.txt" | install -D -m 644 /dev/stdin "$doc/copyright"
