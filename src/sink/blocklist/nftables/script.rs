//! Writes the scripts for `nft -f`. Each script is one transaction, so no packet meets a half-changed table.

use ipnet::IpNet;

use super::{Action, Direction, Firewall};
use crate::format::list::Rule;
use crate::policy::elements::{ElementChanges, Elements, is_single_address};

/// The chains run just before those of an ordinary filter table, and after any destination NAT.
const PRIORITY: i32 = -10;
/// nft 1.0 goes through a whole interval set for each range that it deletes, which takes about a second for this many
/// steps. Beyond that, the set is flushed and filled again.
const MAX_DELETION_STEPS: usize = 200_000;

struct Set {
    name: &'static str,
    is_ipv4: bool,
    holds_ranges: bool,
}

/// A plain set is updated in constant time, and an interval set is not. So only ranges go in interval sets.
const SETS: [Set; 4] = [
    Set { name: "addresses_v4", is_ipv4: true, holds_ranges: false },
    Set { name: "addresses_v6", is_ipv4: false, holds_ranges: false },
    Set { name: "ranges_v4", is_ipv4: true, holds_ranges: true },
    Set { name: "ranges_v6", is_ipv4: false, holds_ranges: true },
];

impl Set {
    fn members_of(&self, elements: &[IpNet]) -> Vec<IpNet> {
        let belongs = |element: &IpNet| {
            element.addr().is_ipv4() == self.is_ipv4 && is_single_address(element) != self.holds_ranges
        };
        elements.iter().copied().filter(belongs).collect()
    }
}

/// One direction of traffic, with the words that nftables has for it.
struct Traffic {
    name: &'static str,
    /// The hook for this host's own packets.
    hook: &'static str,
    interface: &'static str,
    address: &'static str,
}

const INBOUND: Traffic = Traffic { name: "inbound", hook: "input", interface: "iifname", address: "saddr" };
const OUTBOUND: Traffic =
    Traffic { name: "outbound", hook: "output", interface: "oifname", address: "daddr" };

impl Firewall {
    /// Returns the table without its elements. `mark` is the comment that shows who owns the table.
    pub(super) fn definition(&self, mark: &str) -> String {
        let traffic: &[Traffic] = match self.direction {
            Direction::Inbound => &[INBOUND],
            Direction::Outbound => &[OUTBOUND],
            Direction::Both => &[INBOUND, OUTBOUND],
        };
        let mut text = format!("table inet {} {{\n\tcomment \"{mark}\"\n", self.table);
        for set in &SETS {
            let mut lines = vec![format!("type ipv{}_addr", if set.is_ipv4 { 4 } else { 6 })];
            lines.extend(set.holds_ranges.then(|| "flags interval".into()));
            lines.push("counter".into());
            text += &block(&format!("set {}", set.name), &lines);
        }
        for one in traffic {
            text += &block(&format!("counter {}", one.name), &[]);
            text += &block(&format!("chain listed_{}", one.name), &self.action_rules(one));
            text += &block(&format!("chain check_{}", one.name), &self.matching_rules(one));
            text += &base_chain(one.hook, std::slice::from_ref(one));
        }
        text + &base_chain("forward", traffic) + "}\n"
    }

    fn matching_rules(&self, traffic: &Traffic) -> Vec<String> {
        let Traffic { name, interface, address, .. } = traffic;
        let mut rules = vec![format!("{interface} \"lo\" return")];
        // Without this, a list for one direction would break connections in the other, and a rejection would be stopped too.
        if self.direction != Direction::Both || self.action == Action::Reject {
            rules.push("ct direction reply return".into());
        }
        if !self.interfaces.is_empty() {
            let others: String =
                self.interfaces.iter().map(|name| format!("{interface} != \"{name}\" ")).collect();
            rules.push(others + "return");
        }
        for set in &SETS {
            let protocol = if set.is_ipv4 { "ip" } else { "ip6" };
            rules.push(format!("{protocol} {address} @{} goto listed_{name}", set.name));
        }
        rules
    }

    fn action_rules(&self, traffic: &Traffic) -> Vec<String> {
        let mut rules = vec![format!("counter name \"{}\"", traffic.name)];
        if self.log {
            // The log parser takes the outcome from the prefix, so the prefix has no name that the user chose.
            rules.push(format!(
                "limit rate 10/second burst 20 packets log prefix \"iocsync {}: \"",
                self.action
            ));
        }
        match self.action {
            Action::Drop => rules.push("drop".into()),
            Action::Reject => {
                rules.push("meta l4proto tcp reject with tcp reset".into());
                rules.push("reject with icmpx type admin-prohibited".into());
            }
            Action::Count => {}
        }
        rules
    }

    /// Returns a script that replaces the table, whether it exists or not.
    pub(super) fn replacement(&self, mark: &str, elements: &Elements) -> String {
        let table = &self.table;
        let mut script =
            format!("add table inet {table}\ndelete table inet {table}\n{}", self.definition(mark));
        for set in &SETS {
            script += &self.element_command("add", set, &set.members_of(elements.as_slice()));
        }
        script
    }

    /// Returns a script that makes these changes, after which the table holds `elements`.
    pub(super) fn update(&self, changes: &ElementChanges, elements: &Elements) -> String {
        let mut script = String::new();
        for set in &SETS {
            let removed = set.members_of(&changes.removed);
            let ranges = if set.holds_ranges { set.members_of(elements.as_slice()) } else { Vec::new() };
            if set.holds_ranges && removed.len() * (ranges.len() + removed.len()) > MAX_DELETION_STEPS {
                script += &format!("flush set inet {} {}\n", self.table, set.name);
                script += &self.element_command("add", set, &ranges);
            } else {
                script += &self.element_command("delete", set, &removed);
                script += &self.element_command("add", set, &set.members_of(&changes.added));
            }
        }
        script
    }

    fn element_command(&self, verb: &str, set: &Set, elements: &[IpNet]) -> String {
        // Empty braces are a syntax error.
        if elements.is_empty() {
            return String::new();
        }
        let lines: String =
            elements.iter().map(|element| format!("\t{},\n", Rule::Network(*element))).collect();
        format!("{verb} element inet {} {} {{\n{lines}}}\n", self.table, set.name)
    }
}

fn base_chain(hook: &str, traffic: &[Traffic]) -> String {
    let mut lines = vec![format!("type filter hook {hook} priority {PRIORITY}; policy accept;")];
    lines.extend(traffic.iter().map(|one| format!("jump check_{}", one.name)));
    block(&format!("chain {hook}"), &lines)
}

fn block(heading: &str, lines: &[String]) -> String {
    let body: String = lines.iter().map(|line| format!("\t\t{line}\n")).collect();
    format!("\t{heading} {{\n{body}\t}}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firewall(direction: Direction, action: Action) -> Firewall {
        Firewall { table: "iocsync_edge".into(), direction, action, interfaces: Vec::new(), log: false }
    }

    fn elements(texts: &[&str]) -> Elements {
        Elements::covering(texts.iter().map(|text| text.parse().unwrap()))
    }

    #[test]
    fn the_scripts_match_their_golden_files() {
        let old = elements(&["192.0.2.2/31", "198.51.100.0/24", "2001:db8::1/128", "2001:db8:1::/48"]);
        let new = elements(&["192.0.2.3/32", "198.51.100.0/25", "2001:db8::1/128", "2001:db8::9/128"]);
        let default = firewall(Direction::Both, Action::Drop);
        let interfaces = vec!["wan0".into(), "ppp*".into()];
        let rejecting = Firewall { interfaces, log: true, ..firewall(Direction::Outbound, Action::Reject) };
        let files = [
            ("default.nft", default.replacement("mark", &old)),
            ("update.nft", default.update(&old.changes_to(&new), &new)),
            ("outbound-reject.nft", rejecting.definition("mark")),
            ("inbound-count.nft", firewall(Direction::Inbound, Action::Count).definition("mark")),
        ];
        crate::testing::assert_golden(
            "firewall",
            &files.map(|(name, script)| (name.to_owned(), script)).into(),
        );
    }

    #[test]
    fn many_deleted_ranges_refill_only_their_own_set() {
        let ranges = |count: u32| {
            Elements::covering((0..count).map(|n| format!("2001:db8:{n:x}::/48").parse().unwrap()))
        };
        let script = firewall(Direction::Both, Action::Drop)
            .update(&ranges(2000).changes_to(&ranges(1000)), &ranges(1000));
        assert!(script.starts_with("flush set inet iocsync_edge ranges_v6\nadd element"));
        assert_eq!(script.lines().count(), 1003);
    }
}
