#!/usr/bin/env bash
# kernel.sh DIR: unpacks Debian's kernel into DIR, with the modules that the guest needs, numbered in the
# order in which they load. Nothing is installed. DIR/.built marks success.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
umask 022

modules=(virtio_pci 9pnet_virtio 9p vfio-pci vfio_iommu_type1 veth crc32_generic crc32c_generic rdma_rxe
	rdma_ucm nvme-tcp nvme-rdma ext4)

dest=$1
[[ ! -e $dest/.built ]] || exit 0
rm -rf "$dest"
mkdir -p "$dest"/{modules,work/lists/partial,work/cache}
cd "$dest/work"

# The mirror keeps only recent kernels, so the system's own package lists may name one that has gone.
apt=(-qq -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o Acquire::Retries=3
	-o "APT::Sandbox::User=$(id -un)")
echo "guest: fetching Debian's kernel"
apt-get "${apt[@]}" update
package=$(apt-cache "${apt[@]}" show --no-all-versions linux-image-amd64 | awk '/^Depends:/ { print $2 }')
apt-get "${apt[@]}" download "$package"
dpkg-deb -x "$package"_*.deb root

version=${package#linux-image-}
depmod -b root "$version"
modprobe -C /dev/null -d root -S "$version" --show-depends -a "${modules[@]}" |
	awk '$1 == "insmod" && !seen[$2]++ { print 100 + ++count, $2 }' |
	while read -r number path; do
		cp "$path" "../modules/$number-${path##*/}"
	done
cp "root/boot/vmlinuz-$version" ../vmlinuz
cd ..
rm -rf work
touch .built
