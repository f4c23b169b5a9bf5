#!/bin/bash
# PID 1 of the test node, already in namespaces of its own. It hides every part of the machine
# that a kubelet or a container engine would write to. Usage: init.sh SCRATCH NODE_NUMBER
set -euo pipefail
[ $$ = 1 ] || { echo "only for cargo xtask e2e, as PID 1 of a new namespace" >&2; exit 2; }
scratch=$1 number=$2

make_network() {
    echo "node$number" >/proc/sys/kernel/hostname
    # Else its address would change as pods come and go.
    ip link add pods address "02:00:00:00:00:0$number" type bridge
    ip address add "10.88.0.$number/24" dev pods
    ip link set pods up
}

# Mounted afresh in a cgroup namespace, each hierarchy shows only the node's part.
mount_cgroups() {
    local controllers hierarchies=()
    while IFS=: read -r _ controllers _; do
        controllers=${controllers:-unified}
        if [ -d "/sys/fs/cgroup/${controllers#name=}" ]; then hierarchies+=("$controllers"); fi
    done </proc/self/cgroup
    umount --lazy /sys
    mount -t sysfs -o ro sysfs /sys
    if [ ${#hierarchies[@]} = 0 ]; then
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        # On v2, only a cgroup without processes can hand controllers down.
        mkdir /sys/fs/cgroup/init
        echo 0 >/sys/fs/cgroup/init/cgroup.procs
        return
    fi
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    for controllers in "${hierarchies[@]}"; do
        local at=/sys/fs/cgroup/${controllers#name=}
        mkdir "$at"
        case $controllers in
            unified) mount -t cgroup2 cgroup2 "$at" ;;
            name=*) mount -t cgroup -o "none,$controllers" cgroup "$at" ;;
            *) mount -t cgroup -o "$controllers" cgroup "$at" ;;
        esac
    done
}

show_sysctl() {
    local stand_in=$scratch/sysctl.${1##*/}
    echo "$2" >"$stand_in"
    mount --bind "$stand_in" "/proc/sys/$1"
}

# Only the network's sysctls are the node's own. The kubelet insists on six of the machine's,
# and is shown plain files instead.
guard_sysctls() {
    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,ro /proc/sys
    show_sysctl kernel/panic 10
    show_sysctl kernel/panic_on_oops 1
    show_sysctl kernel/keys/root_maxbytes 25000000
    show_sysctl kernel/keys/root_maxkeys 1000000
    show_sysctl vm/overcommit_memory 1
    show_sysctl vm/panic_on_oom 0
}

hide_files() {
    mkdir -p "$scratch"/{var/{lib,log,tmp},opt,etc/{upper,work}}
    ln -s /run "$scratch/var/run"
    mount --bind "$scratch/var" /var
    mount --bind "$scratch/opt" /opt
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    if [ -e /dev/kmsg ]; then mount --bind /dev/null /dev/kmsg; fi
    mount -t overlay -o "lowerdir=/etc,upperdir=$scratch/etc/upper,workdir=$scratch/etc/work" overlay /etc
    rm -rf /etc/{hosts,resolv.conf,machine-id,docker,containers,cni}
    echo "127.0.0.1 localhost node$number" >/etc/hosts
    touch /etc/resolv.conf
    tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
}

make_network
mount_cgroups
guard_sysctls
hide_files
# Runtimes need shared mounts. These were private until now, so they share with nothing outside.
mount --make-rshared /
touch "$scratch/ready"
exec tini -- sleep infinity
