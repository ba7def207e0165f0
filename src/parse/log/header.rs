//! Takes the syslog header off a line: RFC 5424, RFC 3164, or the forms in which syslog daemons write files.

use super::{Stamp, split, starts_like};

#[derive(Debug, Default)]
pub struct Message<'a> {
    pub time: Stamp<'a>,
    /// This is empty if the header names no program.
    pub program: &'a str,
    pub text: &'a str,
}

impl<'a> Message<'a> {
    /// rsyslog writes one line for several that were the same. It is read as one of them.
    pub fn parse(line: &'a str) -> Self {
        let message = Self::parse_header(line);
        let repeated =
            message.text.strip_prefix("message repeated ").and_then(|rest| rest.split_once(" times: [ "));
        Self { text: repeated.map_or(message.text, |(_, text)| text.trim_end_matches(']')), ..message }
    }

    fn parse_header(line: &'a str) -> Self {
        let line = without_priority(line);
        if starts_like(line, "1 9999-") || line.starts_with("1 - ") {
            return Self::parse_rfc5424(line).unwrap_or(Self { text: line, ..Self::default() });
        }
        let (time, rest) = take_time(line).unwrap_or((Stamp::Missing, line));
        let after_host = || rest.split_once(' ').map(|(_host, text)| text).filter(|_| has_host(time, rest));
        match take_program(rest) {
            Some((program, text)) if time != Stamp::Missing || writes_own_tag(program) => {
                Self { time, program, text }
            }
            _ => {
                let text = after_host().unwrap_or(rest);
                let (program, text) =
                    take_program(text).filter(|_| time != Stamp::Missing).unwrap_or(("", text));
                Self { time, program, text }
            }
        }
    }

    fn parse_rfc5424(line: &'a str) -> Option<Self> {
        let [_version, time, _host, program, _process, _id, rest] = split(line, ' ')?;
        let text = without_structured_data(rest).trim_start_matches([' ', '\u{feff}']);
        Some(Self { time: Stamp::Iso(time), program: program.trim_start_matches('-'), text })
    }
}

fn without_priority(line: &str) -> &str {
    let Some(rest) = line.strip_prefix('<') else { return line };
    rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix('>').unwrap_or(line)
}

fn without_structured_data(text: &str) -> &str {
    let mut rest = text.strip_prefix('-').unwrap_or(text);
    while rest.starts_with('[') {
        let mut ends = rest.match_indices(']').map(|(index, _)| index);
        let Some(end) = ends.find(|index| !rest[..*index].ends_with('\\')) else { break };
        rest = &rest[end + 1..];
    }
    rest
}

fn take_time(line: &str) -> Option<(Stamp<'_>, &str)> {
    let until_space = |from: usize| line.split_at_checked(from + line.get(from..)?.find(' ')?);
    let (stamp, rest) = if starts_like(line, "9999-99-99T99:99:99") {
        until_space(19).map(|(time, rest)| (Stamp::Iso(time), rest))?
    } else if starts_like(line, "aaa 99 99:99:99") || starts_like(line, "aaa  9 99:99:99") {
        until_space(15).map(|(time, rest)| (Stamp::Syslog(time), rest))?
    } else if starts_like(line, "aaa 9 99:99:99") {
        until_space(14).map(|(time, rest)| (Stamp::Syslog(time), rest))?
    } else if starts_like(line, "aaa aaa 99 99:99:99 9999 ") || starts_like(line, "aaa aaa  9 99:99:99 9999 ")
    {
        // This is OpenWrt's `logread`, which has the facility where others have the host.
        (Stamp::Local { text: &line[4..24], format: "%b %e %H:%M:%S %Y" }, &line[24..])
    } else if starts_like(line, "[9999999999] ") {
        (Stamp::Epoch(&line[1..11]), &line[12..])
    } else {
        return None;
    };
    Some((stamp, rest.trim_start_matches(' ')))
}

/// Some programs write the time straight before their message.
fn has_host(time: Stamp<'_>, rest: &str) -> bool {
    let first_word = rest.split(' ').next().unwrap_or_default();
    time != Stamp::Missing && first_word != "client" && !first_word.contains(['=', ',', '{', '\t'])
}

/// These programs name themselves even in a line that has no time.
fn writes_own_tag(program: &str) -> bool {
    matches!(program, "dnsmasq" | "unbound" | "named" | "filterlog" | "kernel")
}

/// Reads `program: ` or `program[123]: `. Unbound writes its own files without the colon.
fn take_program(text: &str) -> Option<(&str, &str)> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./()".contains(byte);
    let (program, rest) = text.split_at(text.bytes().take_while(is_name).count());
    let rest = match rest.strip_prefix('[') {
        Some(process) => process.split_once(']')?.1.trim_start_matches(':'),
        None => rest.strip_prefix(':')?,
    };
    Some((program, rest.strip_prefix(' ')?)).filter(|_| !program.is_empty())
}
