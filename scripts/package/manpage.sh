#!/usr/bin/env bash
# manpage.sh PROGRAM: prints its man page, which is made from its --help and so cannot fall behind it.
set -euo pipefail

name=$(basename "$1")
declare -A summaries=(
	[bbctl]="show and tune a running bbtarget"
	[bbdemo]="show two jobs sharing a device"
	[bbforward]="run a command with I/O nodes of its own"
	[bbkit]="run the benchmark kit"
	[bbfsck]="check or salvage the store of a stopped bbtarget"
	[bbmount]="mount the burst buffer with FUSE"
	[bbrun]="run a command so that it finds the burst buffer"
	[bbslurm]="carry out a hook of Slurm's burst buffer plugin"
	[bbstage]="copy between the burst buffer and the parallel file system"
	[bbtarget]="serve NVMe as a burst buffer, shared between jobs by policy"
)

more_sections() {
	if [[ $name == bbctl ]]; then
		printf '[>options]\n.SH "EACH COMMAND"\n.nf\n'
		COLUMNS=76 "$1" help | sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/^[.']/\\\\\\&&/" -e 's/^\(bbctl [a-z\\-]*\)$/.SS "\1"\n.nf/'
		printf '.fi\n'
	fi
	printf '[see also]\n'
	printf '%s\n' "${!summaries[@]}" | sort | sed -e "/^$name$/d" -e 's/.*/.BR & (1),/'
	printf 'and the manual in share/doc/bbtarget\\-client.\n'
}

# help2man knows the headings only with capitals, and a usage only on one line.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
COLUMNS=1000 "$1" --help | sed -E -e "/^$name $VERSION\$/d" -e "s/^$name \[options\]\$/usage: &/" \
	-e "s/^usage: [^ ]+/Usage: $name/" -e 's/^options:$/Options:/' -e 's/^examples:$/Examples:/' >"$work/help"
printf '#!/bin/sh\ncat "%s"\n' "$work/help" >"$work/$name"
chmod +x "$work/$name"
help2man --no-info --name="${summaries[$name]:-a part of the bbtarget burst buffer}" --version-string="$VERSION" \
	--source="bbtarget $VERSION" --manual=bbtarget --include=<(more_sections "$1") "$work/$name"
