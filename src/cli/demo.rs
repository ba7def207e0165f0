//! `iocsync demo`

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Exit, Invocation, once, table};
use crate::config::{Config, Location};
use crate::daemon::control::{self, Request};
use crate::inspect::Status;
use crate::model::DAY;
use crate::sim::{self, Simulator};
use crate::sys::{blocking, clock, signals};

const CONFIG: &str = include_str!("../../config/demo.toml");
const PLACEHOLDER: &str = "http://127.0.0.1:8080/api/public/v1";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write. An earlier demo there is replaced
    #[arg(long, default_value = "iocsync-demo", value_name = "FOLDER")]
    dir: PathBuf,
    /// Only run the simulator, on this loopback address, to try a config of your own against it
    #[arg(long, value_name = "ADDRESS")]
    serve: Option<SocketAddr>,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let address = args.serve.unwrap_or(([127, 0, 0, 1], 0).into());
    ensure!(
        address.ip().is_loopback(),
        super::Usage("--serve takes a loopback address, such as 127.0.0.1:8080".into())
    );
    // The story ends at the present.
    let world = sim::story::first_day(if args.serve.is_some() { 0 } else { 48 });
    let simulator =
        blocking(move || Simulator::listen(world, address)).await.context("cannot start the simulator")?;
    if args.serve.is_some() {
        let mut signals = signals::listen(false)?;
        say([format!("Simulating {} with the key {}", simulator.base_url(), sim::KEY)])?;
        signals.recv().await;
        return Ok(Exit::Success);
    }

    let (folder, base_url) = (args.dir.clone(), simulator.base_url());
    let config = Arc::new(blocking(move || set_up(&folder, &base_url)).await?);
    say(["A first sync, against a simulated service with invented data:".to_owned()])?;
    let first = control::execute(&config, &clock::behind(DAY * 2), "demo", Request::Sync).await?;
    let store = call.store(&config).await?;
    say(indented(once::rows(&first, &Status::read(&config.setup(), &store).await?)))?;

    let head = store.read(|store| store.head()).await?;
    sim::story::two_days_later(&mut simulator.world());
    let second = call.execute(&config, "demo", Request::Sync).await?;
    let events = store.read(|store| store.latest(50)).await?;
    let changes = events
        .iter()
        .rev()
        .filter(|event| event.seq > head)
        .map(|event| [event.record().title().into(), event.describe()]);
    say(["\nTwo days later the feed has changed. A second sync finds:".into()]
        .into_iter()
        .chain(indented(table(changes))))?;

    let files = [
        ("out/events.jsonl", "every change, as JSON Lines"),
        ("out/addresses.txt", "merged ranges, without the public resolver that the feed listed"),
        ("out/rpz.zone", "a policy zone for a DNS resolver"),
        ("out/stix/", "STIX 2.1 objects"),
    ];
    let files = table(files.map(|(file, what)| [args.dir.join(file).display().to_string(), what.into()]));
    say(["\nOpen:".into()].into_iter().chain(indented(files)))?;
    say([format!(
        "\nAsk why:\n  iocsync --config {} explain 8.8.8.8",
        args.dir.join("iocsync.toml").display()
    )])?;
    Ok(Exit::success_if(first.succeeded() && second.succeeded()))
}

/// Removes only what an earlier demo made, and only from a folder that is recognisably a demo's.
fn set_up(folder: &Path, base_url: &str) -> Result<Config> {
    let path = std::path::absolute(folder.join("iocsync.toml"))?;
    let is_ours =
        std::fs::read_to_string(&path).is_ok_and(|text| text.lines().next() == CONFIG.lines().next());
    let is_empty = std::fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none());
    ensure!(
        is_ours || is_empty,
        "{} holds something other than a demo; name another folder with --dir",
        folder.display()
    );
    for made in ["state", "out"].map(|name| folder.join(name)).iter().filter(|made| made.exists()) {
        std::fs::remove_dir_all(made)?;
    }
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    std::fs::write(folder.join("api.key"), sim::KEY)?;
    std::fs::write(&path, CONFIG.replace(PLACEHOLDER, base_url))?;
    let mut config = Config::load(&Location::alone(path))?;
    // A real key in the environment is none of the demo's business.
    config
        .api
        .iter_mut()
        .for_each(|api| api.pinned_key = Some(crate::settings::Secret::Inline(sim::KEY.into())));
    Ok(config)
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

fn say(lines: impl IntoIterator<Item = String>) -> Result<()> {
    Ok(lines.into_iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}"))?)
}
