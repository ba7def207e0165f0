//! Kafka's client library, and servers whose certificates no CA has signed.

use super::*;

/// No real broker can be installed here. librdkafka's mock cluster speaks Kafka's protocol.
#[test]
#[ignore = "needs kcat"]
fn the_kafka_recipe_delivers_to_librdkafkas_mock_cluster() {
    let site = Site::new(&[]);
    let arguments = "-C -b 127.0.0.1:1 -X test.mock.num.brokers=1 -t iocsync -u -o beginning".split(' ');
    let consumer = Process::start(Command::new("kcat").args(arguments), &site.path("kcat.log"));
    consumer.says("replaced with ");
    let broker = consumer.log().split("replaced with ").nth(1).unwrap().lines().next().unwrap().to_owned();
    let manual = include_str!("../../../docs/delivery.md");
    let recipe = &manual[manual.find("[sinks.kafka]").unwrap()..];
    site.configure(&[
        IOCS,
        EVENTS,
        &recipe[..recipe.find("```").unwrap()].replace("kafka.example:9092", &broker),
    ]);
    site.feed_names(0..50);
    site.sync();
    for line in site.lines("out/events.jsonl") {
        consumer.says(&line);
    }
}

const SERVER: &str = r#"
import http.server, ssl, sys
class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers['content-length'])).decode(), flush=True)
        self.send_response(200); self.send_header('content-length', 27); self.end_headers()
        self.wfile.write(b'{"text":"Success","code":0}')
server = http.server.HTTPServer((sys.argv[1], 8088), Collector)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.maximum_version = ssl.TLSVersion[sys.argv[2]]
context.load_cert_chain('cert.pem', 'key.pem')
server.socket = context.wrap_socket(server.socket, server_side=True)
print('ready', flush=True)
server.serve_forever()
"#;

/// Stock Splunk has an X.509 v1 certificate. A stand-in serves one through OpenSSL.
#[test]
#[ignore = "needs OpenSSL and Python"]
fn the_error_gives_the_pin_that_reaches_a_v1_or_self_signed_certificate() {
    let request = "openssl req -nodes -subj /CN=SplunkServerDefaultCert -keyout key.pem -newkey";
    let v1 = format!(
        "{request} rsa:2048 -new -out request.pem; openssl x509 -req -in request.pem -signkey key.pem -out cert.pem"
    );
    let self_signed = format!("{request} ec -pkeyopt ec_paramgen_curve:P-256 -x509 -out cert.pem");
    for (make, version, protocol) in [(&v1, 1, "TLSv1_2"), (&v1, 1, "TLSv1_3"), (&self_signed, 3, "TLSv1_2")]
    {
        let address = own_address().to_string();
        let sink =
            format!("[sinks.hec]\ntype = 'splunk'\nurl = 'https://{address}:8088'\ntoken = 'hec-token'");
        let site = Site::new(&[IOCS, &sink]);
        assert!(
            shell(&site, &format!("{make}; openssl x509 -in cert.pem -text"))
                .contains(&format!("Version: {version}"))
        );
        let digest = shell(&site, "openssl x509 -in cert.pem -outform der | sha256sum");
        let mut python = Command::new("python3");
        let server = Process::start(
            python.args(["-c", SERVER, &address, protocol]).current_dir(site.path("")),
            &site.path("server.log"),
        );
        server.says("ready");
        site.feed_names(0..1);
        let key = format!("tls.pin_sha256 = \"{}\"", &digest[..64]);
        site.run(&["check", "--online"]).exits(1).says(&key);
        site.configure(&[IOCS, &sink, &key]);
        site.sync();
        server.says("host0.example");
    }
}
