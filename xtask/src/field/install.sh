#!/bin/bash
# Adds packages to the set-ups' root. Usage: install.sh ROOT debian|pypi|npm PACKAGE...
set -euo pipefail
[ $$ = 1 ] || { echo "only for cargo xtask field, as PID 1 of a new namespace" >&2; exit 2; }
cd "$1"
registry=$2
shift 2

# shellcheck source=xtask/src/guest.sh
. "$OLDPWD/xtask/src/guest.sh"
mount_kernel_views
mount_devices
mount -t tmpfs -o mode=755 tmpfs run
# Packages write the host's name into their settings.
echo field.test >/proc/sys/kernel/hostname
# No package may start its service.
printf '#!/bin/sh\nexit 101\n' >usr/sbin/policy-rc.d
chmod 755 usr/sbin/policy-rc.d

# The registries are reached as the machine reaches them.
cp --dereference --remove-destination /etc/resolv.conf /etc/hosts etc/
trusted=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
if [ -e "$trusted" ]; then
    cp "$trusted" run/trusted.crt
    export {PIP_CERT,REQUESTS_CA_BUNDLE,NODE_EXTRA_CA_CERTS}=/run/trusted.crt
fi

# Thousands of lines say nothing, unless it fails.
inside() {
    chroot . env HOME=/root TMPDIR=/tmp PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 \
        DEBIAN_FRONTEND=noninteractive "$@" >run/log 2>&1 || { tail -n 40 run/log >&2; exit 1; }
}

case $registry in
debian)
    # An earlier run may have been interrupted.
    inside dpkg --configure --pending
    inside apt-get update --error-on=any
    inside apt-get install --yes --no-install-recommends "$@"
    inside apt-get clean
    ;;
pypi) inside pip install --break-system-packages --no-cache-dir "$@" ;;
npm) inside npm install --prefix /app --cache /run/npm --ignore-scripts --no-audit "$@" ;;
esac
