#!/usr/bin/env bash
# Installs and removes a .deb in an overlay of this system. It must be the first process of its own
# mount and PID namespaces, so that the overlay and the daemon end with it.
set -euxo pipefail
[[ $$ == 1 ]]

if [[ $1 != inside ]]; then
    mkdir layers
    mount -t tmpfs layers layers
    mkdir layers/{upper,work,root}
    mount -t overlay root -o lowerdir=/,upperdir=layers/upper,workdir=layers/work layers/root
    mount -t proc proc layers/root/proc
    mount -t tmpfs -o mode=755 run layers/root/run
    mount --rbind /dev layers/root/dev
    cp "$1" layers/root/run/blockd.deb
    cp "$0" layers/root/run/package.sh
    exec chroot layers/root env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin bash /run/package.sh inside
fi

as() { setpriv --reuid "$1" --regid "$(id -g "$1")" --init-groups "${@:2}"; }
setting() { sed -n "s/^$2=//p" "/lib/systemd/system/blockd.$1"; }

# What systemd would do with the two units.
start() {
    local socket
    socket=$(setting socket ListenStream)
    install -d -o blockd /run/blockd
    rm -f "$socket"
    # shellcheck disable=SC2046
    as "$(setting service User)" systemd-socket-activate -l "$socket" $(setting service ExecStart) &
    until grep -q " 00010000 .* $socket$" /proc/net/unix; do kill -0 $! && sleep 0.02; done
    chown "$(setting socket SocketUser):$(setting socket SocketGroup)" "$socket"
    chmod "$(setting socket SocketMode)" "$socket"
}
stop() { blockctl --system stop && wait $!; }

# A container's dpkg leaves out the manual, and rebuilding the manual's index is slow.
rm -f /etc/dpkg/dpkg.cfg.d/* /var/lib/man-db/auto-update
dpkg --install /run/blockd.deb
[[ -z $(dpkg --verify blockd) ]]
[[ $(stat -c %U:%G:%a /var/lib/blockd) == blockd:blockd:710 ]]
[[ -L /etc/systemd/system/sockets.target.wants/blockd.socket ]]
zgrep -q check.*config /usr/share/man/man8/blockd.8.gz
zgrep -q Example /usr/share/man/man1/blockctl-top.1.gz
grep -q doctor /usr/share/bash-completion/completions/blockctl
blockd --config /etc/blockd/blockd.toml --check-config

# It exits with 0 after some of its complaints.
complaints=$(systemd-analyze verify --man=no /lib/systemd/system/blockd.* 2>&1)
complaints+=$(HOME=/root XDG_RUNTIME_DIR=/run systemd-analyze verify --user --man=no \
    /usr/lib/systemd/user/blockd.* 2>&1)
[[ -z $complaints ]]

useradd --groups blockd nightly
useradd --groups blockd web
useradd stranger
start
echo shared | as nightly blockctl --system put note - --level MEMORY_AND_DISK
[[ $(as web blockctl --system get note) == shared ]]
[[ $(as stranger blockctl --system get note 2>&1) == *"Permission denied"* ]]
# shellcheck disable=SC2046
as blockd $(setting service ExecReload)
stop

dpkg --remove blockd
[[ ! -e /usr/bin/blockd && -f /etc/blockd/blockd.toml ]]
dpkg --purge blockd
[[ ! -e /etc/blockd && -z $(find /etc/systemd -name 'blockd.*') ]]

dpkg --install /run/blockd.deb
start
[[ $(as web blockctl --system get note) == shared ]]
stop
echo all is well
