# shellcheck shell=bash
# For a PID 1 in namespaces of its own, whose working folder is to become its root.

mount_kernel_views() {
    mount -t proc proc proc
    mount --bind -o ro proc/sys proc/sys
    if [ -e proc/sysrq-trigger ]; then mount --bind /dev/null proc/sysrq-trigger; fi
    mount -t sysfs -o ro sysfs sys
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

leave_the_machine() {
    mkdir machine
    pivot_root . machine
    cd / || exit
    hash -r
    umount --lazy /machine
}

# For `setpriv --bounding-set`.
dropped_capabilities() {
    local dropped=sys_module,sys_time,sys_rawio,sys_pacct,sys_tty_config,mknod,wake_alarm,syslog
    dropped+=,audit_control,audit_read,mac_admin,mac_override
    echo "-${dropped//,/,-}"
}
