Name:           iocsync
Version:        %{version}
Release:        1
Summary:        Threat-intelligence sync for firewalls, resolvers and SIEMs
License:        MIT OR Apache-2.0
Requires(post): systemd, util-linux

%global _build_id_links none
%global _binary_payload w3.gzdio

%description
iocsync polls a threat-intelligence API for indicators, CVEs and ransomware
victims, and hands each change to files, syslog, blocklists, STIX folders and
other sinks.

%install
cp -a %{staged}/. %{buildroot}

%post -f %{packaging}/set-up.sh

%preun
[ "$1" != 0 ] || systemctl disable --now iocsync.service iocsync-once.timer || :

%postun
systemctl daemon-reload || :
[ "$1" = 0 ] || systemctl try-restart iocsync.service || :

%files
%dir /etc/iocsync
%config(noreplace) /etc/iocsync/iocsync.toml
/usr/bin/iocsync
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/vendor-completions/*
/usr/share/iocsync
%doc /usr/share/doc/iocsync
%doc /usr/share/man/man1/*
