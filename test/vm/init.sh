#!/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts what boot.sh shares.
set -e

/busybox mkdir /tools
/busybox --install -s /tools
export PATH=/tools

mkdir -p /dev /proc /sys /tmp /run /var/tmp /usr /checkout /build /results
mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
mkdir /dev/shm /dev/hugepages
mount -t hugetlbfs none /dev/hugepages
chmod 1777 /tmp
ln -s /proc/self/fd /dev/fd
for module in /modules/*; do
	insmod "$module"
done
for share in usr checkout build; do
	mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro $share /$share
done
mount -t 9p -o trans=virtio,msize=512000 results /results
ln -s usr/bin usr/sbin usr/lib usr/lib64 /
PATH=/usr/bin:/usr/sbin exec /checkout/test/vm/run.sh
