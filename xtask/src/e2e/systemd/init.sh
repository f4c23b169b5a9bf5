#!/bin/bash
# PID 1 of the systemd guest, already in namespaces of its own. The guest can change none of the
# machine's sysctls, modules, clocks or devices. Usage: init.sh ROOT
set -euo pipefail
[ $$ = 1 ] || { echo "only for cargo xtask e2e, as PID 1 of a new namespace" >&2; exit 2; }

mount_kernel_views() {
    mount -t proc proc proc
    mount --bind -o ro proc/sys proc/sys
    if [ -e proc/sysrq-trigger ]; then mount --bind /dev/null proc/sysrq-trigger; fi
    mount -t sysfs -o ro sysfs sys
}

mount_cgroups() {
    local at=sys/fs/cgroup
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        mount -t cgroup2 cgroup2 $at
        return
    fi
    mount -t tmpfs -o mode=755 tmpfs $at
    mkdir $at/{unified,systemd,pids}
    mount -t cgroup2 cgroup2 $at/unified
    mount -t cgroup -o none,name=systemd cgroup $at/systemd
    mount -t cgroup -o pids cgroup $at/pids
    # Or systemd would mount the other controllers.
    mount -o remount,ro,mode=755 $at
}

mount_devices() {
    local device
    mount -t tmpfs -o mode=755 tmpfs dev
    for device in null zero full random urandom tty; do cp --archive "/dev/$device" dev/; done
    mkdir dev/{pts,shm}
    mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
    ln -s pts/ptmx dev/ptmx
    mount -t tmpfs tmpfs dev/shm
}

mount --bind "$1" "$1"
cd "$1"
mount_kernel_views
mount_cgroups
mount_devices
mount -t tmpfs -o mode=755 tmpfs run
mkdir machine
pivot_root . machine
cd /
hash -r
umount --lazy /machine
mount --make-rshared /
dropped=sys_module,sys_time,sys_rawio,sys_pacct,sys_tty_config,mknod,wake_alarm,syslog
dropped+=,audit_control,audit_read,mac_admin,mac_override
exec setpriv --bounding-set="-${dropped//,/,-}" env -i container=reaper-test /lib/systemd/systemd
