//! Input for `ipset restore`. A second set is filled and swapped in, so the live one is never half full.

use super::{ADDRESSES, BASIC, Format, List, Options, Output};
use crate::model::Observable;

/// Fixed for ever, since ipset refuses to create a set that exists with another size.
const MAXELEM: usize = 1 << 22;

pub static FORMAT: Format =
    Format { name: "ipset", types: ADDRESSES, most_entries: Some(MAXELEM), keys: &["set"], render, ..BASIC };

fn render(list: &List, options: &Options, output: &mut Output) {
    for (suffix, family, v4) in [("v4", "inet", true), ("v6", "inet6", false)] {
        let live = format!("{}_{suffix}", options.set);
        let new = format!("{live}-new");
        for set in [&live, &new] {
            output.line(format_args!("create {set} hash:net family {family} maxelem {MAXELEM} -exist"));
        }
        output.line(format_args!("flush {new}"));
        list.networks(v4)
            .for_each(|network| output.line(format_args!("add {new} {}", Observable::from(network))));
        output.line(format_args!("swap {new} {live}\ndestroy {new}"));
    }
}
