#!/bin/bash
# PID 1 of a set-up, already in namespaces of its own. Whatever the set-up writes stays in memory,
# except in /said. Usage: init.sh IMAGE FOLDER COMMAND...
set -euo pipefail
[ $$ = 1 ] || { echo "only for cargo xtask field, as PID 1 of a new namespace" >&2; exit 2; }
image=$1 folder=$2 common=$PWD/tests/field/common
shift 2

# shellcheck source=xtask/src/guest.sh
. xtask/src/guest.sh
echo field.test >/proc/sys/kernel/hostname
umask 022
mount -t tmpfs -o size=1g tmpfs "$folder/root"
cd "$folder/root"
mkdir image changes work merged
mount --bind "$image" image
mount -t overlay -o lowerdir=image,upperdir=changes,workdir=work overlay merged
cd merged
mount_kernel_views
mount_devices
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
mount -t tmpfs -o mode=755 tmpfs run
mkdir -p app run/lock
cp "$common"/* "$folder"/app/* app/
touch said
mount --bind "$folder/said" said
echo '127.0.0.1 localhost field.test field' >etc/hosts
: >etc/resolv.conf
leave_the_machine
cd /app
echo started >>/said
exec setpriv --bounding-set="$(dropped_capabilities)" "$@"
