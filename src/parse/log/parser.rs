//! Decides which reader a line goes to.

use std::sync::Arc;

use memchr::memmem;

use super::header::Message;
use super::product::{Meaning, Product};
use super::record::table::{Columns, W3C_FIELDS_LINE};
use super::record::{Record, cef, json, pairs, xml};
use super::*;

/// A line may be wrapped by a container runtime, a shipper and a syslog daemon in turn.
const MAX_WRAPPERS: u8 = 3;

/// Reads the lines of one log in order. Each line may be in another format.
#[derive(Default)]
pub struct Parser {
    /// The log's `fields`.
    own: Arc<Product>,
    /// Only a log's first line can be the header of a table, unless it says that it is one.
    has_begun: bool,
    columns: Option<Columns>,
    zeek: Option<zeek::Columns>,
    dnsmasq: dnsmasq::Queries,
    windows_dns: windows_dns::Queries,
}

/// A query's answer is on a later line, which may name another value and does not name the client.
pub fn has_dnsmasq_query(lines: &[u8]) -> bool {
    memmem::find(lines, b"query[").is_some()
}

/// Whether a line after these may be read differently for them.
pub fn depends_on_earlier_lines(lines: &[u8]) -> bool {
    has_dnsmasq_query(lines) || memmem::find(lines, windows_dns::PACKET.as_bytes()).is_some()
}

/// Returns the last of these lines that names the columns of those after it.
pub fn last_header(lines: &[u8]) -> Option<&[u8]> {
    let starts = memchr::memrchr_iter(b'#', lines).filter(|start| *start == 0 || lines[start - 1] == b'\n');
    let is_header =
        |rest: &&[u8]| [zeek::FIELDS_LINE, W3C_FIELDS_LINE].iter().any(|it| rest.starts_with(it.as_bytes()));
    starts.map(|start| &lines[start..]).find(is_header)?.split(|byte| *byte == b'\n').next()
}

impl Parser {
    pub fn new(fields: &Fields) -> Self {
        Self { own: Arc::new(fields.into()), ..Self::default() }
    }

    /// Returns a parser for another log with the same `fields`.
    pub fn fresh(&self) -> Self {
        Self { own: self.own.clone(), ..Self::default() }
    }

    /// Takes over the queries that were still open when a log was rotated.
    pub fn go_on_from(&mut self, rotated: &Self) {
        self.dnsmasq.clone_from(&rotated.dnsmasq);
    }

    /// Returns `None` if more of the log's first bytes are needed.
    pub fn framing(&self, head: &[u8]) -> Option<Framing> {
        Framing::of(head, |line| self.table_header(line).map(|columns| columns.delimiter))
    }

    /// Gives each of the line's values to `visitor`. Returns `None` if nothing of the line is understood.
    pub fn parse(&mut self, line: &str, number: u64, visitor: Visitor<'_>) -> Option<Format> {
        let mut finder = Finder::new(visitor);
        let line = line.trim_start_matches(['\u{feff}', ' ', '\r', '\n', '\t']);
        if !std::mem::replace(&mut self.has_begun, true) || line.starts_with(W3C_FIELDS_LINE) {
            self.columns = self.table_header(line);
            if let Some(columns) = &self.columns {
                return Some(table_format(columns));
            }
        }
        if line.starts_with('#') {
            let is_directive =
                ["#Software:", "#Version:", "#Date:"].iter().any(|start| line.starts_with(start));
            if let Some(format) =
                zeek::read_header(line, &mut self.zeek).or(is_directive.then_some(Format::Product("W3C")))
            {
                return Some(format);
            }
        }
        let message = Message::from_container(line).unwrap_or(Message { text: line, ..Message::default() });
        let row =
            self.columns.as_ref().and_then(|columns| Some((columns.read(line)?, table_format(columns))));
        match row {
            Some((record, format)) => {
                Some(self.parse_record(&record, format, &message, number, MAX_WRAPPERS, &mut finder))
            }
            None => self.parse_line(message, number, MAX_WRAPPERS, &mut finder),
        }
    }

    fn table_header(&self, line: &str) -> Option<Columns> {
        let is_known =
            |columns: &Columns| Product::knows_columns(&self.own, &columns.keys, columns.delimiter);
        Columns::from_header(line)
            .filter(|columns| columns.is_w3c || !line.starts_with('#') && is_known(columns))
    }

    /// `outer` has the line, and what its wrapper says about it.
    fn parse_line(
        &mut self,
        outer: Message<'_>,
        number: u64,
        wrappers: u8,
        finder: &mut Finder<'_>,
    ) -> Option<Format> {
        let mut message = outer.without_header();
        // A device may put its own header after the one that a relay has added.
        if message.program.is_empty() && message.text.len() < outer.text.len() {
            message = Message { data: message.data, repeats: message.repeats, ..message.without_header() };
        }
        finder.repeats = message.repeats.or(finder.repeats);
        if own::is_own(&message) {
            return Some(Format::Product("iocsync"));
        }
        let known = self
            .parse_positional(outer.text, &message, number, finder)
            .or_else(|| self.parse_fields(&outer, &message, number, wrappers, finder));
        if known.is_some() {
            return known;
        }
        text::scan(outer.text, &Facts { time: message.time, ..Facts::default() }, finder);
        if finder.has_found {
            Some(Format::Text)
        } else {
            (message.time != Stamp::Missing).then_some(Format::NoValue)
        }
    }

    /// Each format is recognised by how the message begins, or by the program that wrote it. Text further on may come
    /// from an attacker, and must not be able to pass for a line of its own.
    fn parse_positional(
        &mut self,
        line: &str,
        message: &Message<'_>,
        number: u64,
        finder: &mut Finder<'_>,
    ) -> Option<Format> {
        let text = message.text;
        if text.starts_with('{') {
            return sensor::parse(text, finder);
        }
        if let Some(format) = self.zeek.as_ref().and_then(|columns| columns.parse(text, finder)) {
            return Some(format);
        }
        match message.program {
            "unbound" => Some(unbound::parse(message, finder)),
            "named" => bind::parse(message, finder).or(Some(Format::Bind)),
            "filterlog" => filterlog::parse(message, finder),
            "dnsmasq" | "pihole-FTL" => Some(self.dnsmasq.parse(message, number, finder)),
            "sshd" | "sshd-session" => None,
            _ => bind::parse(message, finder)
                .or_else(|| squid::parse(text, finder))
                .or_else(|| panos::parse(message, finder))
                .or_else(|| filterlog::parse(message, finder))
                .or_else(|| self.windows_dns.parse(line, finder))
                .or_else(|| netfilter::parse(message, finder)),
        }
    }

    fn parse_fields(
        &mut self,
        outer: &Message<'_>,
        message: &Message<'_>,
        number: u64,
        wrappers: u8,
        finder: &mut Finder<'_>,
    ) -> Option<Format> {
        let text = message.text.strip_prefix("@cee:").unwrap_or(message.text).trim_start();
        let (record, syntax) = match text.as_bytes().first() {
            Some(b'{') => (json::read(text.trim_end_matches(',')), "JSON"),
            Some(b'<') => (xml::read(text), "XML"),
            _ => match cef::read_cef(text) {
                None => (cef::read_leef(text), "LEEF"),
                record => (record, "CEF"),
            },
        };
        if let Some(record) = record {
            let message = Message { text, ..*message };
            return Some(self.parse_record(
                &record,
                Format::Product(syntax),
                &message,
                number,
                wrappers,
                finder,
            ));
        }
        // What was taken for a header may be the beginning of a product's own line.
        let whole = Message { text: outer.text, ..*message };
        let has_header = outer.text.len() > message.text.len();
        if let Some(matched) =
            Product::of_text(message).or_else(|| has_header.then(|| Product::of_text(&whole))?)
        {
            Meaning::of_text(&matched, &self.own).find_values(message, finder);
            return Some(matched.product.format());
        }
        [message.text, message.data].into_iter().filter_map(pairs::read).find_map(|record| {
            let product = Product::of_record(&record);
            let meaning = Meaning::new(&record, &self.own, product);
            (product.is_some() || meaning.names_contact()).then(|| {
                meaning.find_values(message, finder);
                product.map_or(Format::Product("key and value"), Product::format)
            })
        })
    }

    fn parse_record(
        &mut self,
        record: &Record<'_>,
        syntax: Format,
        message: &Message<'_>,
        number: u64,
        wrappers: u8,
        finder: &mut Finder<'_>,
    ) -> Format {
        let product = Product::of_record(record);
        let mut meaning = Meaning::new(record, &self.own, product);
        let mut format = product.map(Product::format).or(meaning.names_contact().then_some(syntax));
        let mut is_wrapper = false;
        if !meaning.names_contact() && wrappers > 0 {
            if let Some(inner) = meaning.take_wrapped(message) {
                is_wrapper = true;
                format = self.parse_line(inner, number, wrappers - 1, finder);
            } else if message.text.starts_with('{') && meaning.take_lists() {
                json::each_listed_object(message.text, &mut |text| {
                    finder.record += 1;
                    let listed = self.parse_line(Message { text, ..*message }, number, wrappers - 1, finder);
                    format = format.filter(|format| format.is_known()).or(listed);
                });
            }
        }
        meaning.find_values(message, finder);
        match format {
            Some(format) if format.is_known() => format,
            _ if finder.has_found => Format::Text,
            // Every field has been read, and none has a value.
            _ if !is_wrapper => syntax,
            _ => Format::NoValue,
        }
    }
}

fn table_format(columns: &Columns) -> Format {
    Format::Product(if columns.is_w3c { "W3C" } else { "CSV" })
}
