#!/bin/sh
# Turns off whatever in a new root would reach for the machine's kernel, devices or network.
set -eu
root=$1
for unit in apt-daily.timer apt-daily-upgrade.timer console-getty.service dev-hugepages.mount \
    fstrim.timer e2scrub_all.timer e2scrub_reap.service getty@.service getty-static.service \
    kmod-static-nodes.service modprobe@.service proc-sys-fs-binfmt_misc.automount \
    proc-sys-fs-binfmt_misc.mount serial-getty@.service sys-fs-fuse-connections.mount \
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service \
    systemd-journald-audit.socket systemd-modules-load.service systemd-pstore.service \
    systemd-random-seed.service systemd-remount-fs.service systemd-sysctl.service; do
    ln -sf /dev/null "$root/etc/systemd/system/$unit"
done
mkdir -p "$root/etc/systemd/journald.conf.d"
printf '[Journal]\nReadKMsg=no\nAudit=\n' >"$root/etc/systemd/journald.conf.d/guest.conf"
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
# One story starts these itself.
rm "$root"/etc/systemd/system/*.wants/prometheus*
