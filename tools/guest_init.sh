#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the guest that tools/guest boots. If it fails, the guest ends.
set -e
/bin/busybox --install -s /bin
mkdir -p /proc /dev /host
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=524288,cache=loose host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
ln -s /proc/self/fd /dev/fd
mkdir /dev/shm
# /tmp stays the host's, since the command may lie there.
for folder in dev/shm run; do mount -t tmpfs scratch "/host/$folder"; done
mkdir -m 1777 /host/run/tmp
cp /command /host/run/command

on_host() { chroot /host /usr/bin/env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"; }

# card NUMBER ADDRESS
card() {
  on_host ip link add "roce$1" mtu 9000 type dummy
  on_host ip address add "$2/24" dev "roce$1"
  on_host ip link set "roce$1" multicast on up
  on_host rdma link add "rxe$1" type rxe netdev "roce$1"
}

hostname guest
on_host ip link set lo up
card 0 192.0.2.1
card 1 198.51.100.1
chmod a+rw /dev/infiniband/*
ulimit -l unlimited

stty -F /dev/ttyS1 raw
{
  status=0
  # Without that capability, a command that lowers `ulimit -l` is held to it.
  on_host TMPDIR=/run/tmp HOME=/run/tmp setpriv --bounding-set=-ipc_lock bash /run/command \
    </dev/null 2>&1 || status=$?
  echo "$status" >/status
  # What the command left running would hold the pipe open.
  kill -USR1 1
} | cat >/dev/ttyS1 &
trap : USR1
wait || true
sleep 1
cat /status >/dev/ttyS2
poweroff -f
