use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::*;

struct Cluster {
    site: Site,
    url: String,
}

impl Cluster {
    fn start(&self) -> Process {
        let folder = self.site.path("").display().to_string();
        let host = self.url["http://".len()..].split(':').next().unwrap();
        let mut command = Command::new("setpriv");
        command
            .args(["--reuid", "65534", "--regid", "65534", "--clear-groups"])
            .arg(tool("opensearch/bin/opensearch"))
            .current_dir(&folder);
        command
            .env("JAVA_HOME", tool("opensearch/lib/jvm"))
            .env("OPENSEARCH_PATH_CONF", format!("{folder}config"));
        command.env("OPENSEARCH_JAVA_OPTS", "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1");
        let settings = [
            "discovery.type=single-node",
            "cluster.routing.allocation.disk.threshold_enabled=false",
            &format!("network.host={host}"),
            &format!("path.data={folder}data"),
            &format!("path.logs={folder}logs"),
        ];
        let process = Process::start(
            command.args(settings.map(|setting| format!("-E{setting}"))),
            &self.site.path("cluster.log"),
        );
        eventually("the cluster is up", || {
            self.ask("GET", "/_cluster/health?wait_for_status=yellow", &json!({}))["timed_out"] == false
        });
        process
    }

    fn ask(&self, method: &str, path: &str, body: &Value) -> Value {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "-X",
            method,
            "-H",
            "content-type: application/json",
            &format!("{}{path}", self.url),
        ]);
        serde_json::from_str(
            &Ran::of(curl.args(if *body == json!({}) {
                vec![]
            } else {
                vec!["-d".into(), body.to_string()]
            }))
            .stdout,
        )
        .unwrap_or_default()
    }

    fn count(&self, index: &str, query: &str) -> u64 {
        self.ask("POST", &format!("/{index}/_refresh"), &json!({}));
        self.ask("POST", &format!("/{index}/_count"), &json!({"query": {"query_string": {"query": query}}}))["count"].as_u64().unwrap_or(0)
    }
}

/// What Elastic's prebuilt indicator-match rules ask of a document.
const RULE: &str = "@timestamp:>=now-30d\\/d AND event.module:ti_* AND event.category:threat AND event.kind:enrichment AND event.type:indicator";

#[test]
#[ignore = "needs root and OpenSearch"]
fn opensearch_gets_everything_through_a_restart_and_loses_the_leftovers_of_a_lost_store() {
    let cluster = Cluster { site: Site::new(&[]), url: format!("http://{}:9200", own_address()) };
    shell(
        &cluster.site,
        &format!(
            "cp -r {} config; chown -R nobody .",
            tool("opensearch/libexec/opensearch/config").display()
        ),
    );
    let sink = |name: &str, keys: &str| {
        format!("[sinks.{name}]\ntype = 'elasticsearch'\nurl = '{}'\nbatch = 20\n{keys}", cluster.url)
    };
    let site = Site::new(&[IOCS, CVES, VICTIMS, &sink("state", ""), &sink("stream", "mode = 'events'")]);
    site.feed_names(0..3000);
    site.feed([
        "ipv4:192.0.2.1",
        "ipv4:203.0.113.0/24",
        "ipv4:8.8.8.8",
        &format!("url:http://a.example/{}", "x".repeat(600)),
    ]);
    let then = site.world().hours_ago(1);
    site.world().add_cve(then).kev = true;
    site.world().add_victim("akira", then).description = "\"}\n{\"delete\":{}}".into();
    let status = |sink: &str, field: &str| site.json(&["status"])["sinks"][sink][field].clone();

    let mut server = cluster.start();
    let mut daemon = site.daemon();
    eventually("the stream has begun", || status("stream", "delivered").as_u64() > Some(0));
    server.end(Signal::SIGKILL);
    assert!(status("stream", "lag").as_u64() > Some(0));
    let _server = cluster.start();
    eventually("it has caught up", || site.run(&["once"]).code == Some(0));
    assert_eq!(cluster.count("iocsync-events", "*"), 3006);
    assert_eq!(cluster.count("logs-ti_*", "*"), 3006);
    assert_eq!(cluster.count("logs-ti_*", RULE), 3003);
    let rule: Value =
        serde_json::from_str(include_str!("../../../packaging/elastic-domain-rule.ndjson")).unwrap();
    let [index, query, field] =
        [&rule["threat_index"][0], &rule["threat_query"], &rule["threat_mapping"][0]["entries"][0]["value"]]
            .map(|value| value.as_str().unwrap());
    assert_eq!(cluster.count(index, &format!("{query} AND event.ingested:>=now-65m")), 3000);
    assert_eq!(cluster.count(index, &format!("{query} AND {field}:host7.example")), 1);
    assert_eq!(
        cluster.count(
            "logs-ti_*",
            "threat.indicator.ip:\"192.0.2.0/24\" OR iocsync.record.in_kev:true OR threat.group.name:akira"
        ),
        3
    );

    site.world().withdraw("192.0.2.1");
    site.sync();
    assert_eq!(cluster.count("iocsync-events", "*"), 3007);
    assert_eq!(cluster.count("logs-ti_*", RULE), 3002);
    daemon.end(Signal::SIGTERM);
    std::fs::remove_dir_all(site.path("state")).unwrap();
    site.world().iocs.truncate(10);
    site.sync();
    assert_eq!(cluster.count("logs-ti_*", "*"), 12);
    cluster.ask("DELETE", "/logs-ti_iocsync.state", &json!({}));
    site.sync();
    assert_eq!(cluster.count("logs-ti_*", "*"), 12);

    let other = Site::new(&[IOCS, &sink("state", "")]);
    other.feed_names(0..5);
    other.sync();
    assert_eq!(cluster.count("logs-ti_*", "*"), 17, "a second install deletes nothing");
    other.world().withdraw("host0.example");
    other.sync();
    site.sync();
    assert_eq!(cluster.count("logs-ti_*", "*"), 16);
    assert_eq!(cluster.count("logs-ti_*", "iocsync.key:\"domain:host0.example\""), 1);
}
