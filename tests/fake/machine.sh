#!/bin/sh
# Turns the current mount namespace into a GPU node with nothing installed: private /run, /etc,
# /var and /dev, and procfs and sysfs files that a test can write. Only for a private namespace.
set -eu
[ "$(readlink /proc/self/ns/mnt)" != "$(readlink /proc/1/ns/mnt)" ] || { echo "not in a private mount namespace" >&2; exit 1; }
mount --make-rprivate /
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/fake /run/t/proc /run/t/sys /run/t/dev /run/t/bin /run/lock
chmod 1777 /run/fake

# A user namespace may mount procfs and sysfs only while an uncovered one is in view.
mount -t proc proc /run/t/proc
mount -t sysfs sysfs /run/t/sys
mount -t tmpfs -o mode=755 tmpfs /proc/driver
mount -t tmpfs -o mode=755 tmpfs /sys/module
printf 'Character devices:\n195 nvidia\n239 nvidia-uvm\n242 nvidia-caps\n' >/run/fake/devices
mount --bind /run/fake/devices /proc/devices
# crun refuses a machine that has both versions of cgroups.
! mountpoint -q /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified

for folder in /etc /usr/share; do
  mkdir -p "/run/t/upper$folder" "/run/t/work$folder"
  mount -t overlay overlay -o "lowerdir=$folder,upperdir=/run/t/upper$folder,workdir=/run/t/work$folder" "$folder"
done
rm -rf /etc/cudagate /etc/nvidia-container-runtime /etc/cdi /etc/docker /etc/containerd /etc/containers/containers.conf* \
  /etc/containers/oci /usr/share/containers/oci
for folder in /var/lib /var/log /var/cache /usr/local/bin; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
[ ! -d /usr/local/nvidia ] || mount -t tmpfs -o mode=755 tmpfs /usr/local/nvidia

mount -t tmpfs -o mode=755 tmpfs /run/t/dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/stdin /dev/stdout /dev/stderr /run/t/dev/
mkdir /run/t/dev/pts /run/t/dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts /run/t/dev/pts
ln -s pts/ptmx /run/t/dev/ptmx
mount -t tmpfs tmpfs /run/t/dev/shm
mount --rbind /run/t/dev /dev
mknod -m 666 /dev/nvidiactl c 195 255
mknod -m 666 /dev/nvidia-modeset c 195 254
mknod -m 666 /dev/nvidia-uvm c 239 0
mknod -m 666 /dev/nvidia-uvm-tools c 239 1
