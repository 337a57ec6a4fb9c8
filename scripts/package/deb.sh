#!/usr/bin/env bash
# deb.sh client|target|tools DIR FILE...: makes a part's Debian package in DIR. It needs no root.
set -euo pipefail
umask 022

part=$1
here=$(dirname "$0")
name=$("$here/describe.sh" "$part" name)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/$name

"$here/install.sh" "$part" "$root" /usr "${@:3}"
mkdir "$root/DEBIAN"
gzip -9n "$root"/usr/share/man/man1/*
case $part in
client) echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers" ;;
target)
	install -D -m 644 "$here/bbtarget.default" "$root/etc/default/bbtarget"
	echo /etc/default/bbtarget >"$root/DEBIAN/conffiles"
	install -m 755 "$here/postinst.sh" "$root/DEBIAN/postinst"
	install -m 755 "$here/prerm.sh" "$root/DEBIAN/prerm"
	;;
esac

binaries=()
while IFS= read -r -d '' file; do
	if cmp -s -n 4 "$file" <(printf '\177ELF'); then
		binaries+=("$file")
	fi
done < <(find "$root" -type f \( -executable -o -name '*.so' \) -print0)
strip --strip-debug "${binaries[@]}"

# dpkg-shlibdeps insists on a source package around it. fio's engine takes symbols from fio, which is no fault.
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O --warnings=0 "${binaries[@]}")
architecture=$(dpkg --print-architecture)
{
	LIBRARIES=${libraries#*=} "$here/describe.sh" "$part" control
	cat <<-END
		Version: $VERSION
		Architecture: $architecture
		Maintainer: ${DEBFULLNAME:-The bbtarget authors} <${DEBEMAIL:-root@localhost}>
		Section: admin
		Priority: optional
		Installed-Size: $(du -sk "$root" | cut -f1)
	END
} >"$root/DEBIAN/control"
(cd "$root" && find usr -type f -exec md5sum {} +) >"$root/DEBIAN/md5sums"

mkdir -p "$2"
package=$2/${name}_${VERSION}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z3 --build "$root" "$package" >/dev/null
printf '  %-6s %s\n' DEB "$package"
