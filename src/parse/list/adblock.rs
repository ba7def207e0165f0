//! Reads Adblock filters. Only a filter for a whole site gives a value.

use super::text::Rule;
use super::values;
use crate::model::Family;

/// Each of these separates the sites from a rule that hides or changes a part of their pages.
const ELEMENT_MARKERS: [&str; 9] = ["##", "#@#", "#?#", "#@?#", "#$#", "#@$#", "#$?#", "#%#", "#@%#"];
/// With any other option, a filter applies to only some of a site's requests.
const WHOLE_SITE_OPTIONS: [&str; 4] = ["important", "all", "document", "doc"];
const PARTIAL_FILTER: Rule<'_> = Rule::Ignored("an Adblock filter for less than a whole site");

/// Returns `None` unless the line can only be Adblock syntax.
pub fn parse(line: &str) -> Option<Rule<'_>> {
    if line.starts_with("[Adblock") || line.starts_with("[uBlock") {
        return Some(Rule::Preamble);
    }
    if let Some(filter) = line.strip_prefix("@@") {
        return Some(match parse_site_filter(filter) {
            Rule::Block(names) => Rule::Exempt(names),
            _ => PARTIAL_FILTER,
        });
    }
    if line.starts_with("||") {
        return Some(parse_site_filter(line));
    }
    is_element_rule(line).then_some(Rule::Ignored("an Adblock rule for a part of a page"))
}

/// Reads any other line of an Adblock file. A bare name or address is a host, and the rest match parts of URLs.
pub fn parse_pattern(line: &str) -> Rule<'_> {
    let is_host = line.starts_with(char::is_alphanumeric)
        && line.ends_with(char::is_alphanumeric)
        && !line.contains(',')
        && matches!(values::certain_family(line), Some(Family::Domain | Family::Ip));
    if is_host { Rule::Block(vec![line]) } else { PARTIAL_FILTER }
}

fn parse_site_filter(filter: &str) -> Rule<'_> {
    let filter = filter.split_whitespace().next().unwrap_or_default();
    let (pattern, options) = filter.split_once('$').unwrap_or((filter, ""));
    let host = pattern.strip_prefix("||").and_then(|rest| rest.trim_end_matches('|').strip_suffix('^'));
    let Some(host) = host.filter(|host| !values::without_wildcard(host).contains(['/', '*', ':', '^']))
    else {
        return PARTIAL_FILTER;
    };
    if options == "badfilter" {
        Rule::Exempt(vec![host])
    } else if options.split(',').all(|option| option.is_empty() || WHOLE_SITE_OPTIONS.contains(&option)) {
        Rule::Block(vec![host])
    } else {
        PARTIAL_FILTER
    }
}

fn is_element_rule(line: &str) -> bool {
    let Some(offset) = line.find('#') else { return false };
    let (sites, rule) = line.split_at(offset);
    let selector = ELEMENT_MARKERS.iter().find_map(|marker| rule.strip_prefix(marker));
    selector.is_some_and(|selector| selector.starts_with(|c: char| c != '#' && !c.is_whitespace()))
        && !sites.ends_with(char::is_whitespace)
        && !sites.contains("://")
        && !matches!(values::certain_family(sites), Some(Family::Ip | Family::Hash))
}
