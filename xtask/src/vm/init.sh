#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of a guest. Its arguments are the names of the tests to run.

finish() {
    echo "guest: verdict: $1"
    reboot -f
}

has_option() {
    grep -qw -- "$1" /proc/cmdline
}

/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /tmp
chmod 755 /
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ip link set lo up
echo
echo "guest: kernel: $(uname -r -m)"

if has_option cgroups=v1; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mkdir /sys/fs/cgroup/pids
    mount -t cgroup -o pids cgroup /sys/fs/cgroup/pids || finish "no cgroup v1"
else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup || finish "no cgroup v2"
fi

# A kernel ignores an option that it was built without.
if has_option rcu_nocbs=all; then
    grep -q Y /sys/module/rcutree/parameters/enable_rcu_lazy || finish "RCU is not lazy"
    dmesg | grep -q 'Offload RCU callbacks from CPUs: 0-1' || finish "RCU is not offloaded"
fi
if has_option preempt=full; then
    dmesg | grep -q 'Dynamic Preempt: full' || finish "the kernel is not preemptible"
fi

# CI turns a test that lacks a program from skipped into failed.
export CI=true TESTS_OWN_THE_MACHINE=true
/tests/deps/observe --include-ignored --test-threads 2 --color never "$@" </dev/null || finish "tests failed"
finish passed
