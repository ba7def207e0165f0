# Nothing is started or enabled here: the service is of no use until it has a key.
systemd-sysusers iocsync.conf
install -d -o iocsync -g iocsync /var/lib/iocsync
[ -d /var/lib/iocsync/state ] || runuser -u iocsync -- mkdir -m 750 /var/lib/iocsync/state
[ -d /var/lib/iocsync/out ] || runuser -u iocsync -- mkdir -m 755 /var/lib/iocsync/out
[ -e /etc/iocsync/api.key ] || install -m 600 /dev/null /etc/iocsync/api.key
