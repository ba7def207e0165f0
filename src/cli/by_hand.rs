//! What `allow` and `block` share: their arguments, and looking at the lists' files for the result.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::UsageError;
use crate::config::Config;
use crate::inspect::{Question, search_list};
use crate::model::{Family, IndicatorType, Observable, Period, Time, format_duration};
use crate::policy::enforced::Search;
use crate::protect::is_public_suffix;
use crate::sys::blocking;
use crate::sys::text::printable;

/// An error message quotes at most this much of an invalid value.
const MAX_QUOTED_CHARS: usize = 80;
/// On a terminal, a range that is wider than these prefixes must be confirmed.
const WIDE_IPV4_PREFIX: u8 = 16;
const WIDE_IPV6_PREFIX: u8 = 32;

#[derive(clap::Args)]
#[group(id = "by_hand")]
pub struct Args {
    /// An address, range, name, URL or hash
    #[arg(required_unless_present = "list")]
    pub value: Option<String>,
    /// Only for this long, such as 24h
    #[arg(long = "for", value_name = "TIME")]
    pub period: Option<Period>,
    /// The reason, which is kept in the audit trail
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Take it back
    #[arg(long, conflicts_with = "period")]
    pub remove: bool,
    /// List those that are in force
    #[arg(long, conflicts_with_all = ["value", "period", "reason", "remove"])]
    pub list: bool,
    /// Do not ask before a very wide range, or a name such as co.uk
    #[arg(long, short)]
    pub yes: bool,
}

impl Args {
    pub fn until(&self, now: Time) -> Option<Time> {
        self.period.map(|period| now + period.0)
    }

    /// Returns a text such as ` for 24h`, or nothing.
    pub fn for_how_long(&self) -> String {
        self.period.map(|period| format!(" for {}", format_duration(period.0))).unwrap_or_default()
    }

    /// On a terminal, asks before a very wide value. `verb` says what would be done to it.
    pub async fn confirm_if_wide(&self, verb: &str, value: &Observable) -> Result<()> {
        let is_wide = match (value.kind, value.network()) {
            (IndicatorType::Ipv4, Some(range)) => range.prefix_len() < WIDE_IPV4_PREFIX,
            (IndicatorType::Ipv6, Some(range)) => range.prefix_len() < WIDE_IPV6_PREFIX,
            (kind, _) => kind == IndicatorType::Domain && is_public_suffix(&value.value),
        };
        if !is_wide || self.yes || !std::io::stdin().is_terminal() {
            return Ok(());
        }
        let question = format!("{value} is very wide. Really {verb} everything in it? [y/N] ");
        let answer = blocking(move || {
            eprint!("{question}");
            std::io::stdin().lines().next().transpose()
        });
        let answer = answer.await?.unwrap_or_default().trim().to_lowercase();
        ensure!(answer == "y" || answer == "yes", "nothing was changed");
        Ok(())
    }
}

pub fn parse_value(text: &str) -> Result<Observable, UsageError> {
    let quoted = printable(text, MAX_QUOTED_CHARS);
    match Question::parse(text) {
        Some(question) if question.pieces.is_empty() => Ok(question.value),
        Some(question) => {
            let pieces: Vec<String> = question.pieces.iter().map(ToString::to_string).collect();
            Err(UsageError(format!("`{quoted}` is not one CIDR range; name each of {}", pieces.join(" "))))
        }
        None => Err(UsageError(format!("`{quoted}` is not an address, range, name, URL or hash"))),
    }
}

pub fn describe_until(until: Option<Time>) -> String {
    until.map_or("until removed".into(), |until| format!("until {}", until.to_rfc3339_seconds()))
}

/// Searches the files of each list that can have the value, or anything in it or around it.
pub async fn search_lists(config: &Arc<Config>, value: &Observable) -> BTreeMap<String, Result<Search>> {
    let setup = config.setup();
    let question = Question::about(value.clone());
    blocking(move || {
        let bears_on_value = |kind: &IndicatorType| match (question.value.kind.family(), kind.family()) {
            (Family::Url, Family::Ip | Family::Domain) | (Family::Domain, Family::Url | Family::Email) => {
                true
            }
            (asked, listed) => asked == listed,
        };
        let lists = setup.sinks.iter().filter_map(|(name, sink)| Some((name, sink.plugin.as_list()?)));
        let lists =
            lists.filter(|(_, list)| !list.only_counts() && list.selection.types.iter().any(bears_on_value));
        lists.map(|(name, list)| (name.clone(), search_list(list, &setup, &question))).collect()
    })
    .await
}
