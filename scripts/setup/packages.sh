#!/usr/bin/env bash
# packages.sh GROUP...: installs the missing Debian packages of these groups of packages.txt.
set -euo pipefail

if ! command -v dpkg-query >/dev/null; then
	echo "Not a Debian system: assuming that the equivalents of scripts/setup/packages.txt are installed."
	exit 0
fi

missing=()
while read -r group packages; do
	[[ " $* " == *" $group "* ]] || continue
	for package in $packages; do
		if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
			missing+=("$package")
		fi
	done
done <"$(dirname "$0")/packages.txt"
((${#missing[@]})) || exit 0

install="apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends ${missing[*]}"
echo "Missing system packages: ${missing[*]}"
if ((EUID == 0)); then
	sh -c "$install"
elif command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
	sudo sh -c "$install"
else
	printf 'Run this as root, then run make again:\n\n    %s\n\n' "$install" >&2
	exit 1
fi
