//! TOML to checked, typed settings. Each source and sink declares its own keys beside its code.

mod load;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

pub use load::{Location, user_path};

use crate::inspect::Setup;
use crate::model::Kind;
use crate::settings::{Error, FilePath, InvalidKey, Node, Usage, nearest, require};
use crate::store::Retention;
use crate::{api, protect, server, sink, source};

#[derive(Clone, Debug)]
pub struct Config {
    pub location: Location,
    /// The files read, and the patterns of those that would be included.
    pub inputs: Vec<PathBuf>,
    pub state_dir: PathBuf,
    pub api: Option<api::Settings>,
    /// Changes when `[api]` or any source does.
    pub polling_digest: String,
    pub sources: BTreeMap<String, source::Settings>,
    pub sinks: BTreeMap<String, sink::Settings>,
    pub protect: protect::Settings,
    pub journal: Retention,
    pub server: Option<server::Settings>,
}

impl Config {
    pub fn load(location: &Location) -> Result<Self, Error> {
        const KEYS: &[&str] =
            &["state_dir", "include", "api", "sources", "sinks", "protect", "journal", "server"];
        let (mut root, inputs) = location.gather()?;
        let [state_dir, _, api, sources, sinks, protect, journal, mut server] =
            std::array::from_fn(|index| root.take(KEYS[index]));
        if let Some((key, node)) = root.clone().into_entries()?.first() {
            return Err(Error::unknown("key", key, KEYS).at(&node.place));
        }

        let collections = match &mut server {
            Some(server) => {
                let all = vec![("all".to_owned(), Node::empty(server.place.origin.clone()))];
                server.take("collections").map_or(Ok(all), |named| named_tables(Some(named)))?
            }
            None => Vec::new(),
        };
        let server_table = server.clone();
        let state_dir = state_dir.map(Node::parse::<FilePath>).transpose()?.map(|path| path.0);
        let mut config = Self {
            location: location.clone(),
            inputs,
            state_dir: state_dir
                .or_else(load::default_state_dir)
                .ok_or_else(|| root.place.error("set `state_dir`"))?,
            polling_digest: api.iter().chain(&sources).map(Node::digest).collect(),
            api: api.map(Node::parse_checked).transpose()?,
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            protect: protect.map(Node::parse).transpose()?.unwrap_or_default(),
            journal: journal.map(Node::parse).transpose()?.unwrap_or_default(),
            server: server
                .map(|node| {
                    node.clone()
                        .parse_checked()
                        .map_err(|error| error.also_valid(&node.place, &["collections"]))
                })
                .transpose()?,
        };
        for (name, node) in named_tables(sources)? {
            let place = node.place.clone();
            let source = source::Settings::parse(node)?;
            if source.plugin.needs_api() && config.api.is_none() {
                return Err(place.error("this source needs an `[api]` table with `base_url`"));
            }
            config.sources.insert(name, source);
        }
        if config.sources.is_empty() {
            return Err(root
                .place
                .error("no source is configured; add one, such as [sources.iocs] with type = \"iocs\""));
        }
        let collections = collections.into_iter().map(|(name, node)| (sink::taxii::sink_name(&name), node));
        for (name, node) in named_tables(sinks)?.into_iter().chain(collections) {
            let table = node.clone();
            let sink = sink::Settings::parse(&name, node)?;
            if sink.plugin.as_list().is_some() && sink.output().is_none() && config.server.is_none() {
                return Err(table.place.error("`path` is missing, and there is no `[server]` to serve it"));
            }
            config
                .check_sink(&sink)
                .map_err(|InvalidKey(key, message)| table.place_of(key).error(message))?;
            config.sinks.insert(name, sink);
        }
        if let Some(table) = server_table {
            config.check_clients().map_err(|InvalidKey(key, message)| table.place_of(key).error(message))?;
        }
        Ok(config)
    }

    /// The sources whose records a sink can receive.
    pub fn sources_of(&self, sink: &sink::Settings) -> Vec<String> {
        let takes = |kind: &Kind| {
            (*kind == Kind::Indicator || sink.stream_filter().is_some()) && sink.filter.can_admit(*kind)
        };
        let contributes = |(name, source): &(&String, &source::Settings)| {
            source.plugin.profile().yields.iter().any(takes) && sink.filter.can_admit_from(name)
        };
        self.sources.iter().filter(contributes).map(|(name, _)| name.clone()).collect()
    }

    pub fn api_needs(&self) -> api::Needs {
        let scopes: BTreeSet<_> =
            self.sources.values().flat_map(|source| source.plugin.profile().scopes).collect();
        // The scope of some endpoints is not documented, and then a token must have all of the key's.
        let undocumented = self
            .sources
            .values()
            .map(|source| source.plugin.profile())
            .any(|profile| !profile.calls.is_empty() && profile.scopes.is_empty());
        let scopes = scopes.into_iter().filter(|_| !undocumented).collect();
        let demands = self.sources.iter().map(|(name, source)| (name.clone(), source.demand())).collect();
        let limits = self.api.as_ref().map_or(crate::schedule::Limits::NONE, api::Settings::limits);
        api::Needs { limits, demands: Arc::new(demands), scopes }
    }

    /// The parts of the config that `status`, `explain` and the server read.
    pub fn setup(&self) -> Arc<Setup> {
        Arc::new(Setup {
            state_dir: self.state_dir.clone(),
            has_api: self.api.is_some(),
            api_needs: self.api_needs(),
            sources: self.sources.clone(),
            sinks: self.sinks.clone(),
        })
    }

    pub fn needs_key(&self) -> bool {
        self.sources.values().any(|source| !source.plugin.profile().calls.is_empty())
    }

    fn check_clients(&self) -> Result<(), InvalidKey> {
        for (name, client) in self.server.iter().flat_map(|server| &server.clients) {
            let is_list =
                |name: &String| self.sinks.get(name).is_some_and(|sink| sink.plugin.as_list().is_some());
            let is_collection = |name: &String| self.collections().any(|collection| collection == name);
            let known = client.lists.iter().flatten().all(is_list)
                && client.collections.iter().flatten().all(is_collection);
            require(known, "clients", format!("`{name}` names a list or collection that is not configured"))?;
        }
        Ok(())
    }

    /// The names of the TAXII collections.
    pub fn collections(&self) -> impl Iterator<Item = &str> {
        self.sinks.keys().filter_map(|name| name.strip_prefix(sink::taxii::PREFIX))
    }

    fn check_sink(&self, sink: &sink::Settings) -> Result<(), InvalidKey> {
        if let Some(unknown) = sink.filter.named_sources().find(|name| !self.sources.contains_key(*name)) {
            let hint = nearest(unknown, self.sources.keys().map(String::as_str));
            let hint = hint.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            return Err(InvalidKey(
                "filter",
                format!("`sources` names a source that is not configured{hint}"),
            ));
        }
        let Some(path) = sink.output().map(without_detours) else { return Ok(()) };
        if let Some((other, _)) =
            self.sinks.iter().find(|(_, other)| other.output().map(without_detours).as_ref() == Some(&path))
        {
            return Err(InvalidKey("path", format!("the sink `{other}` writes there too")));
        }
        let state = ["iocsync.db", "iocsync.db-wal", "iocsync.db-shm", "iocsync.lock"]
            .map(|name| self.state_dir.join(name));
        let lists = self.sources.values().filter_map(|source| source.plugin.input().map(Path::to_owned));
        let mut inputs = self.files().into_iter().chain(state).chain(lists);
        require(!inputs.any(|input| without_detours(&input) == path), "path", "iocsync reads that file")
    }

    /// Every file whose contents shape what the daemon does.
    pub fn files(&self) -> Vec<PathBuf> {
        let protection =
            self.protect.files.iter().chain(self.sinks.values().flat_map(|sink| sink.protection_files()));
        let key = self.api.iter().filter_map(|api| api.key_file.as_ref());
        self.inputs
            .iter()
            .cloned()
            .chain(self.server.iter().flat_map(server::Settings::files))
            .chain(protection.chain(key).map(|path| path.0.clone()))
            .collect()
    }

    /// The hosts that this daemon needs to reach, each with what it is.
    pub fn own_hosts(&self) -> Vec<(String, String)> {
        let api =
            self.api.iter().flat_map(api::Settings::hosts).map(|host| (host, "the API's host".to_owned()));
        let sinks = self
            .sinks
            .iter()
            .filter_map(|(name, sink)| Some((sink.plugin.host()?, format!("the host of sink `{name}`"))));
        let sources = self.sources.iter().filter_map(|(name, source)| {
            Some((source.plugin.host()?, format!("the host of source `{name}`")))
        });
        api.chain(sinks).chain(sources).collect()
    }

    /// The source or sink called `name`, or an error that lists the ones there are.
    pub fn named<'a, T>(items: &'a BTreeMap<String, T>, noun: &str, name: &str) -> anyhow::Result<&'a T> {
        items.get(name).ok_or_else(|| {
            let names: Vec<_> = items.keys().map(String::as_str).collect();
            Usage(format!("there is no {noun} `{name}`; the config has: {}", names.join(", "))).into()
        })
    }
}

/// `a/c` for `a/b/../c`.
fn without_detours(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |path, part| {
        if part == Component::ParentDir { path.parent().unwrap_or(&path).into() } else { path.join(part) }
    })
}

/// Names turn up in URLs, file names and metrics, so they are kept plain.
fn named_tables(node: Option<Node>) -> Result<Vec<(String, Node)>, Error> {
    let tables = node.map(Node::into_entries).transpose()?.unwrap_or_default();
    let plain = |name: &str| {
        (1..=64).contains(&name.len())
            && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
    };
    let checked = |(name, node): (String, Node)| {
        node.clone().into_entries()?;
        if plain(&name) {
            Ok((name, node.typed()))
        } else {
            Err(node.place.error("a name takes up to 64 letters, digits, `-` and `_`"))
        }
    };
    tables.into_iter().map(checked).collect()
}
