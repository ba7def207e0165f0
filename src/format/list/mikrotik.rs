//! A RouterOS script. The router executes it, so it holds reprinted addresses and no text from a feed.

use super::{ADDRESSES, BASIC, Format, List, Options, Output};
use crate::model::{IndicatorType, Observable};

pub static FORMAT: Format =
    Format { name: "mikrotik", types: ADDRESSES, keys: &["set", "expire_after"], render, ..BASIC };

fn render(list: &List, Options { set, expire_after, .. }: &Options, output: &mut Output) {
    let menus = [(IndicatorType::Ipv4, "ip"), (IndicatorType::Ipv6, "ipv6")];
    for (kind, menu) in menus.into_iter().filter(|(kind, _)| list.types.contains(kind)) {
        output.line(format_args!("/{menu} firewall address-list\nremove [find list=\"{set}\"]"));
        // With a timeout, entries live in memory and spare the router's flash.
        for address in list.networks(kind == IndicatorType::Ipv4).map(Observable::from) {
            output.line(format_args!(
                ":do {{ add list=\"{set}\" address={address} timeout={}s }} on-error={{}}",
                expire_after.as_secs()
            ));
        }
    }
}
