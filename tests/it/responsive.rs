//! Long work on the store delays neither the watchdog, nor a stop, nor `status`.
//!
//! The test takes SQLite's write lock. To the daemon that is a merge, a reconcile or an upgrade that does not end.

use std::os::unix::net::UnixDatagram;

use nix::sys::signal::Signal;

use crate::released::FORMAT_2;
use crate::support::*;

/// A daemon, and the socket on which systemd would hear from it.
struct Supervised {
    daemon: Process,
    socket: UnixDatagram,
}

impl Supervised {
    fn start(site: &Site) -> Self {
        let socket = UnixDatagram::bind(site.path("notify")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut command = std::process::Command::new("sh");
        command
            .args(["-c", "WATCHDOG_PID=$$ exec \"$0\" --config \"$1\" run", BINARY])
            .arg(site.path("iocsync.toml"))
            .env("NOTIFY_SOCKET", site.path("notify"))
            .env("WATCHDOG_USEC", "200000");
        Self { daemon: Process::start(&mut command, &site.path("daemon.log")), socket }
    }

    fn next_message(&self) -> String {
        let mut message = [0; 512];
        let length = self.socket.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    }

    fn await_message(&self, wanted: &str) {
        while !self.next_message().contains(wanted) {}
    }
}

fn take_write_lock(site: &Site) -> rusqlite::Connection {
    let database = site.database();
    database.execute_batch("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE").unwrap();
    database
}

#[test]
fn the_watchdog_status_and_a_stop_are_served_during_a_reload() {
    let site = Site::new(&[IOCS, LIST]);
    site.feed_names(0..3);
    let mut supervised = Supervised::start(&site);
    supervised.await_message("READY=1");
    eventually("the list is published", || site.list().len() == 3);

    let _write_lock = take_write_lock(&site);
    supervised.daemon.signal(Signal::SIGHUP);
    supervised.await_message("RELOADING=1");
    let mut heartbeats = 0;
    while heartbeats < 5 {
        let message = supervised.next_message();
        assert!(!message.contains("READY=1"), "the reload must still be waiting for the store");
        heartbeats += usize::from(message.contains("WATCHDOG=1"));
    }
    assert_eq!(site.json(&["status"])["daemon"]["pid"], supervised.daemon.id());
    assert_eq!(supervised.daemon.end(Signal::SIGTERM), Some(0));
}

#[test]
fn systemd_status_health_and_a_stop_are_served_during_an_upgrade() {
    let site = FORMAT_2.restore();
    let write_lock = take_write_lock(&site);
    let mut supervised = Supervised::start(&site);
    supervised.await_message("EXTEND_TIMEOUT_USEC=");

    site.run(&["status"]).exits(1).says("is upgrading the store");
    site.run(&["health"]).exits(0);
    assert_eq!(supervised.daemon.end(Signal::SIGTERM), Some(0));

    drop(write_lock);
    FORMAT_2.assert_whole(&site);
}
