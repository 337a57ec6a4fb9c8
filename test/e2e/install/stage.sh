# shellcheck shell=bash
# What the stages of stages.py are made of. It is read on a copy of the machine, which has no real device or network.

cd /mnt/given || exit
PATH=$PWD/build/bin:$PWD/build/tools:$PATH
printf '127.0.0.1 localhost io1 etcd1 etcd2\n' >/etc/hosts
for host in 1 2 5 6; do ip address add 10.0.0.$host/32 dev lo; done
useradd alice
install -d -m 1777 /scratch /scratch/me /lustre/scratch /etc/bbtarget

# eventually COMMAND...: the test's timeout bounds it.
eventually() {
	until "$@" >/dev/null 2>&1; do sleep 0.05; done
}

stop() {
	if [[ $target ]]; then
		kill "$target"
		wait "$target"
	fi
	target=
}

# serve COMMAND: a target, in the place of the one before. A reader would give it a terminal of its own.
serve() {
	stop
	: >/tmp/target.log
	eval "exec $1" 2> >(tee -a /tmp/target.log >&2) &
	target=$!
	until grep -q 'ready on' /tmp/target.log; do
		kill -0 "$target"
		sleep 0.05
	done
	[[ $1 == *'--idle sleep'* ]] || bbctl set-reactor --idle sleep
}

# small [OPTION...]
small() {
	serve "bbtarget --device ram:160M --idle sleep $*"
}

# Blank files stand in for the drives.
drives() {
	stop
	rm -f /dev/nvme?n1
	truncate -s 64M /dev/nvme{0,1}n1
}

munge() {
	install -d /run/munge
	head -c 64 /dev/urandom | install -m 600 /dev/stdin /run/munge/key
	munged --foreground --force --key-file /run/munge/key --seed-file /run/munge/seed 2>/run/munge/log &
	eventually command munge -n
}

# busy JOB...: each writes until the end.
busy() {
	for job; do
		bbrun --job-id "$job" sh -c "while head -c 8M /dev/zero >/bb/$job; do sleep 0.1; done" &
		eventually bbrun test -e "/bb/$job"
	done
}
