use nix::sys::signal::Signal;
use serde_json::Value;

use super::*;

/// Starts the receiver, which appends each message to `received` as JSON.
type Start = fn(&Site, &str) -> Process;

fn wait_for(host: &str, port: u16) {
    eventually("the receiver listens", || std::net::TcpStream::connect((host, port)).is_ok());
}

fn rsyslog(site: &Site, host: &str) -> Process {
    let folder = site.path("").display().to_string();
    let config = format!(
        r#"global(workDirectory="{folder}" defaultNetstreamDriverCAFile="{folder}ca.pem"
               defaultNetstreamDriverCertFile="{folder}server.pem" defaultNetstreamDriverKeyFile="{folder}server.key")
        main_queue(queue.type="Direct")
        module(load="imudp") module(load="imtcp") module(load="imrelp") module(load="imuxsock" SysSock.Use="off") module(load="mmpstrucdata")
        input(type="imudp" address="{host}" port="5514" rcvbufSize="4m") input(type="imtcp" address="{host}" port="5514")
        input(type="imtcp" address="{host}" port="6514" streamDriver.name="ossl" streamDriver.mode="1" streamDriver.authMode="x509/certvalid")
        input(type="imrelp" address="{host}" port="2514")
        input(type="imuxsock" socket="{folder}log.sock" useSpecialParser="off" parseHostname="on")
        template(name="json" type="string" string="%jsonmesg%\n")
        if $app-name == "iocsync" then {{ action(type="mmpstrucdata") action(type="omfile" file="{folder}received" template="json") }}"#
    );
    site.write("rsyslog.conf", config);
    let process = Process::start(
        Command::new("rsyslogd").args(["-n", "-f", &format!("{folder}rsyslog.conf"), "-i", "NONE"]),
        &site.path("receiver.log"),
    );
    wait_for(host, 5514);
    process
}

fn syslog_ng(site: &Site, host: &str) -> Process {
    let folder = site.path("").display().to_string();
    let home = tool("syslog-ng/usr").display().to_string();
    let config = format!(
        r#"@version: 3.38
        source s {{
            syslog(ip({host}) port(5514) transport(tcp));
            syslog(ip({host}) port(6514) transport(tls) tls(key-file("{folder}server.key") cert-file("{folder}server.pem") ca-file("{folder}ca.pem")));
        }};
        log {{ source(s); destination {{ file("{folder}received" template("$(format-json msg=$MESSAGE msgid=$MSGID)\n")); }}; flags(flow-control); }};"#
    );
    site.write("syslog-ng.conf", config);
    let mut command = Command::new(format!("{home}/sbin/syslog-ng"));
    command.env("LD_LIBRARY_PATH", format!("{home}/lib/syslog-ng")).args([
        "-F",
        "--no-caps",
        &format!("--module-path={home}/lib/syslog-ng/3.38"),
    ]);
    for (flag, file) in [("-f", "syslog-ng.conf"), ("-R", "persist"), ("-p", "pid"), ("-c", "control")] {
        command.arg(flag).arg(site.path(file));
    }
    let process = Process::start(&mut command, &site.path("receiver.log"));
    wait_for(host, 5514);
    process
}

/// The receiver is stopped while events flow, and started again. Over UDP only those sent while it is up are owed.
fn delivers(start: Start, address: &str) {
    let site = Site::new(&[]);
    let host = own_address().to_string();
    tls::issue(&site, &host);
    let address = address.replace("HOST", &host).replace("FOLDER", &site.path("").to_string_lossy());
    let trust = if address.starts_with("tls") {
        "tls = { ca_file = 'ca.pem', cert_file = 'client.pem', key_file = 'client.key' }"
    } else {
        ""
    };
    site.configure(&[
        IOCS,
        EVENTS,
        &format!("[sinks.siem]\ntype = 'syslog'\naddress = '{address}'\nrate = 200"),
        trust,
    ]);
    site.feed_names(0..400);
    site.feed([r"url:http://a.example/?q=]\é"]);
    site.world().iocs[0].reason = "two\nlines, \"é\"\t]".into();
    let received = || json_lines(&site.read("received"));
    let events = || {
        received()
            .iter()
            .map(|line| serde_json::from_str::<Value>(line["msg"].as_str().unwrap()).unwrap())
            .collect::<Vec<_>>()
    };

    let mut receiver = start(&site, &host);
    let daemon = site.daemon();
    // Datagrams that a stopping receiver has not read are lost.
    let datagrams = address.starts_with("udp") || address.starts_with("unix");
    eventually("the stream has begun", || received().len() >= if datagrams { 401 } else { 50 });
    receiver.end(Signal::SIGTERM);
    site.feed(["xmr:4".to_owned() + &"1".repeat(94)]);
    daemon.signal(Signal::SIGUSR1);
    daemon.says("ERROR cannot");
    let _receiver = start(&site, &host);
    eventually("nothing is missing", || {
        distinct(&events(), "key").len() == 402 && site.events().len() == 402
    });
    let sent = site.events();
    assert!(events().iter().all(|event| sent.contains(event)));
    for (line, event) in received().iter().zip(events()) {
        assert_eq!(line["msgid"], "indicator-added");
        assert!(
            line["$!"].is_null() || line["$!"]["rfc5424-sd"]["iocsync@32473"]["key"] == event["key"],
            "{line}"
        );
    }
}

macro_rules! cases {
    ($($name:ident: $start:ident, $address:literal;)+) => {
        $(#[test]
        #[ignore = "needs rsyslog and syslog-ng"]
        fn $name() {
            delivers($start, $address);
        })+
    };
}

cases! {
    rsyslog_over_udp: rsyslog, "udp://HOST:5514";
    rsyslog_over_tcp: rsyslog, "tcp://HOST:5514";
    rsyslog_over_tls: rsyslog, "tls://HOST";
    rsyslog_over_relp: rsyslog, "relp://HOST";
    rsyslog_over_a_unix_socket: rsyslog, "unix://FOLDERlog.sock";
    syslog_ng_over_tcp: syslog_ng, "tcp://HOST:5514";
    syslog_ng_over_tls: syslog_ng, "tls://HOST";
}

#[test]
#[ignore = "needs rsyslog and logrotate"]
fn a_shipper_that_was_stopped_during_a_rotation_gets_each_event_once() {
    for rotation in ["rotate_size = '4KB'", ""] {
        let site = Site::new(&[IOCS, EVENTS, rotation]);
        let folder = site.path("").display().to_string();
        let config = format!(
            r#"global(workDirectory="{folder}") module(load="imfile") template(name="raw" type="string" string="%msg%\n")
            input(type="imfile" file="{folder}out/events.jsonl*" tag="ioc" deleteStateOnFileDelete="off")
            if $syslogtag == "ioc" then action(type="omfile" file="{folder}received" template="raw")"#
        );
        site.write("rsyslog.conf", config);
        site.write("logrotate.conf", format!("{folder}out/events.jsonl {{\nrotate 5\n}}\n"));
        for (names, total) in [(0..5, 5), (5..14, 14), (14..15, 15)] {
            site.feed_names(names);
            site.run(&["once"]).exits(0);
            let mut shipper = Process::start(
                Command::new("rsyslogd").args(["-n", "-f", &format!("{folder}rsyslog.conf"), "-i", "NONE"]),
                &site.path("shipper.log"),
            );
            eventually("it has shipped them", || {
                distinct(&json_lines(&site.read("received")), "id").len() == total
            });
            shipper.end(Signal::SIGTERM);
            assert_eq!(site.lines("received").len(), total);
            if rotation.is_empty() {
                shell(&site, "logrotate -f -s logrotate.state logrotate.conf");
            }
        }
    }
}
