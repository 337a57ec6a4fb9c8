#!/usr/bin/env bash
# boot.sh KERNEL-DIR BUILD-DIR [PYTEST-ARGUMENT...]: runs pytest in a guest that has an NVMe drive behind an
# IOMMU, and no network device. The guest sees this machine's /usr, the checkout and the build, all read-only.
set -euo pipefail

kernel=$1
build=$(realpath "$2")
shift 2
here=$(dirname "$(realpath "$0")")
limit_seconds=1500

work=$(mktemp -d -t bb-vm-XXXXXX)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{root/etc,results}

# The guest's root has little more than what mounts the rest.
cp /bin/busybox "$work/root"
cp "$here/init.sh" "$work/root/init"
cp -r "$kernel/modules" "$work/root"
cp -a /etc/{alternatives,libibverbs.d,mke2fs.conf} "$work/root/etc"
{ (($# == 0)) || printf '%s\n' "$@"; } >"$work/root/arguments"
mkdir -p "$work/root$(dirname "$(realpath "$build/tools/fio")")"
cp "$build/tools/fio" "$work/root$(realpath "$build/tools/fio")"
(cd "$work/root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"
truncate -s 256M "$work/drive"

shares=()
# share TAG FOLDER on|off, the last for read-only
share() {
	shares+=(-virtfs "local,mount_tag=$1,path=${2//,/,,},readonly=$3,security_model=none,multidevs=remap")
}
share usr /usr on
share checkout "$here/../.." on
share build "$build" on
share results "$work/results" off

kernel_options=(console=ttyS0 intel_iommu=on panic=-1 mitigations=off no_timer_check tsc=reliable bbtarget_test_guest=1)

# Without aw-bits=48, DPDK's addresses are beyond the IOMMU. The trace is how tests see what reached the drive.
cd "$work"
timeout --foreground "$limit_seconds" qemu-system-x86_64 -nodefaults -display none -no-reboot -nic none \
	-M q35,kernel-irqchip=split -accel tcg -cpu max -smp 2 -m 4G \
	-device intel-iommu,intremap=on,aw-bits=48 \
	-drive file=drive,format=raw,if=none,id=drive,cache=unsafe -device nvme,drive=drive,serial=bb,addr=10.0 \
	-trace pci_nvme_write -trace pci_nvme_flush_ns -D results/drive.trace "${shares[@]}" \
	-serial file:kernel.log -serial stdio -kernel "$kernel/vmlinuz" -initrd initramfs \
	-append "${kernel_options[*]}" </dev/null ||
	echo "QEMU failed, or the guest did not end in $limit_seconds s" >&2

if [[ $(cat results/status 2>/dev/null) != 0 ]]; then
	echo "The guest's tests failed. The end of its kernel's log:" >&2
	tail -n 40 kernel.log >&2
	exit 1
fi
