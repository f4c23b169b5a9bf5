#!/bin/bash
# PID 1 of the systemd guest, already in namespaces of its own. The guest can change none of the
# machine's sysctls, modules, clocks or devices. Usage: init.sh ROOT
set -euo pipefail
[ $$ = 1 ] || { echo "only for cargo xtask e2e, as PID 1 of a new namespace" >&2; exit 2; }

# shellcheck source=xtask/src/guest.sh
. xtask/src/guest.sh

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

mount --bind "$1" "$1"
cd "$1"
mount_kernel_views
mount_cgroups
mount_devices
mount -t tmpfs -o mode=755 tmpfs run
leave_the_machine
mount --make-rshared /
exec setpriv --bounding-set="$(dropped_capabilities)" env -i container=reaper-test /lib/systemd/systemd
