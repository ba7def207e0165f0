//! Signals, reloads, the lock and systemd's protocol.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::Signal;

use crate::support::receivers::{Protocol, Receiver};
use crate::support::*;
use iocsync::sim::Fault;

#[test]
fn it_polls_on_its_interval_stops_cleanly_and_restarts_in_silence() {
    let site = Site::new(&[IOCS, "interval = '200ms'", EVENTS]);
    let mut daemon = site.daemon();
    site.feed_names(0..2);
    eventually("both have arrived", || site.events().len() == 2);
    site.run(&["run"]).exits(1).says(&format!("in use by `iocsync run` (pid {})", daemon.id()));
    assert_eq!(daemon.end(Signal::SIGTERM), Some(0));

    let mut daemon = site.daemon();
    let polls = site.world().calls_to("/iocs/feed").len();
    eventually("it has polled a few times", || site.world().calls_to("/iocs/feed").len() > polls + 3);
    assert_eq!(daemon.end(Signal::SIGINT), Some(0));
    assert_eq!(site.events().len(), 2, "{}", daemon.log());
    assert_eq!(daemon.log().lines().count(), 2, "{}", daemon.log());
}

#[test]
fn a_restart_does_not_poll_early_but_usr1_does() {
    let site = Site::new(&[IOCS, EVENTS]);
    site.sync();
    site.feed_names(0..1);
    let daemon = site.daemon();
    site.run(&["allow", "192.0.2.1"]).exits(0);
    assert_eq!(site.world().calls_to("/iocs/feed").len(), 1);
    daemon.signal(Signal::SIGUSR1);
    eventually("it has polled", || site.events().len() == 1);
}

#[test]
fn systemd_hears_ready_without_the_api_then_status_watchdog_reloading_and_stopping() {
    let site = Site::new(&[IOCS]);
    site.world().faults.insert("/".into(), Fault::Hang);
    let socket = UnixDatagram::bind(site.path("notify")).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let await_message = |wanted: &str| loop {
        let mut message = [0; 512];
        let length = socket.recv(&mut message).unwrap();
        if String::from_utf8_lossy(&message[..length]).contains(wanted) {
            break;
        }
    };
    let mut command = std::process::Command::new("sh");
    command
        .args(["-c", "WATCHDOG_PID=$$ exec \"$0\" --config \"$1\" run --log-format json", BINARY])
        .arg(site.path("iocsync.toml"));
    let mut daemon = Process::start(
        command.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "600000"),
        &site.path("log"),
    );
    for message in ["STATUS=", "READY=1", "WATCHDOG=1", "WATCHDOG=1"] {
        await_message(message);
    }
    daemon.signal(Signal::SIGHUP);
    await_message("RELOADING=1\nMONOTONIC_USEC=");
    await_message("READY=1");
    daemon.signal(Signal::SIGTERM);
    await_message("STOPPING=1");
    assert_eq!(daemon.wait(), Some(0));
    assert_eq!(json_lines(&daemon.log()).last().unwrap()["message"], "stopping");
}

#[test]
fn kubernetes_style_swaps_apply_and_a_bad_one_leaves_the_old_settings_running() {
    let site = Site::new(&[]);
    site.feed_names(0..3);
    let swap = |version: &str, keys: &str| {
        site.write(&format!("{version}/iocsync.toml"), site.config_text(&[IOCS, LIST, keys]));
        std::fs::File::open(site.path(&format!("{version}/iocsync.toml")))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        symlink(version, site.path("..next")).unwrap();
        std::fs::rename(site.path("..next"), site.path("..data")).unwrap();
    };
    swap("..v0", "max_entries = 3");
    std::fs::remove_file(site.path("iocsync.toml")).unwrap();
    symlink("..data/iocsync.toml", site.path("iocsync.toml")).unwrap();
    let daemon = site.daemon();
    eventually("the list is there", || site.list().len() == 3);
    for (version, entries) in [("..v1", 1), ("..v2", 2)] {
        swap(version, &format!("max_entries = {entries}"));
        eventually("the edit has applied", || site.list().len() == entries);
    }
    swap("..v3", "max_entrys = 1");
    daemon.says("the old settings keep running");
    site.world().withdraw("host2.example");
    daemon.signal(Signal::SIGUSR1);
    eventually("it still works", || site.list() == ["host0.example", "host1.example"]);
}

#[test]
fn an_edit_to_an_allowlist_applies_and_leaves_other_sinks_connected() {
    let receiver = Receiver::start(Protocol::Relp);
    let siem = format!("[sinks.siem]\ntype = 'syslog'\naddress = 'relp://{}'", receiver.address);
    let site = Site::new(&[IOCS, LIST, &siem, "[protect]\nfiles = ['lists/allow.txt']"]);
    site.write("lists/allow.txt", "");
    site.feed_names(0..2);
    let _daemon = site.daemon();
    eventually("both have it", || site.list().len() == 2 && receiver.inbox().messages.len() == 2);
    site.write("lists/allow.txt", "not an entry");
    eventually("status tells of the refusal", || site.run(&["status"]).stdout.contains("refused an edit"));
    site.write("lists/allow.txt", "host0.example");
    eventually("both have the change", || site.list().len() == 1 && receiver.inbox().messages.len() == 3);
    eventually("all is well again", || site.run(&["status"]).code == Some(0));
    assert_eq!(receiver.inbox().connections, 1);
}

#[test]
fn an_edit_that_cannot_be_stored_leaves_the_old_protection_in_force() {
    let site = Site::new(&[IOCS, LIST]);
    site.feed(["domain:first.example"]);
    let daemon = site.daemon();
    eventually("the list is published", || site.list() == ["first.example"]);

    let fail_like_a_full_disk = "CREATE TRIGGER fail BEFORE INSERT ON meta
        WHEN NEW.name = 'protection_fingerprints' BEGIN SELECT RAISE(ABORT, 'no room'); END";
    site.database().execute(fail_like_a_full_disk, []).unwrap();
    site.configure(&[IOCS, LIST, "[protect]\nentries = ['second.example']"]);
    daemon.says("the old settings keep running");

    site.feed(["domain:first.example", "domain:second.example"]);
    daemon.signal(Signal::SIGUSR1);
    eventually("the old settings apply", || site.list() == ["first.example", "second.example"]);
}
