//! Produces the records of an answer, and packs them into messages. A zone is read from its file as it is sent.

use std::iter::{Peekable, once};
use std::sync::Arc;

use anyhow::{Context, Result};
use hickory_proto::op::{Edns, Message, Metadata, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, NS, SOA};
use hickory_proto::rr::{Name, RData, Record};

use super::tsig::Signature;
use super::zone::Version;
use crate::format::list::{ZoneHeader, ZoneRule};
use crate::model::Time;

/// A message is full once its records would have this size without compression. The limit of DNS is 64 KiB.
const MESSAGE_BYTES: usize = 32 << 10;
/// A record's type, class, TTL and lengths take no more than this.
const RECORD_OVERHEAD_BYTES: usize = 16;
const UDP_PAYLOAD_BYTES: u16 = 1232;

/// Taking the records of a whole zone blocks.
pub type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

pub fn soa_alone(zone: &Name, version: &Version) -> Records {
    Box::new(once(soa(zone, version.header)))
}

pub fn whole_zone(zone: &Name, version: Arc<Version>) -> Records {
    let header = version.header;
    let name_server = Name::from_ascii(ZoneHeader::NAME_SERVER)
        .map(|name| Record::from_rdata(zone.clone(), header.ttl, RData::NS(NS(name))));
    let start = [soa(zone, header), name_server.map_err(Into::into)];
    let end = once(soa(zone, header));
    let zone = zone.clone();
    let rules = version.rule_lines().map(move |line| rule(&zone, header.ttl, &line?));
    Box::new(start.into_iter().chain(rules).chain(end))
}

/// Answers an IXFR as in RFC 1995. A client whose serial is no longer in the history gets the whole zone.
pub fn changes_since(serial: u32, zone: &Name, version: Arc<Version>) -> Records {
    let header = version.header;
    let Some(first) = version.history.iter().position(|step| step.from_serial == serial) else {
        return whole_zone(zone, version);
    };
    let mut sections = vec![soa_alone(zone, &version)];
    for step in &version.history[first..] {
        sections.push(section(
            zone,
            ZoneHeader { serial: step.from_serial, ..header },
            step.delta.removed.clone(),
        ));
        sections.push(section(
            zone,
            ZoneHeader { serial: step.to_serial, ..header },
            step.delta.added.clone(),
        ));
    }
    sections.push(soa_alone(zone, &version));
    Box::new(sections.into_iter().flatten())
}

/// Returns an SOA record, followed by the rules that one step removes or adds.
fn section(zone: &Name, header: ZoneHeader, lines: Arc<[String]>) -> Records {
    let start = once(soa(zone, header));
    let zone = zone.clone();
    Box::new(start.chain((0..lines.len()).map(move |index| rule(&zone, header.ttl, &lines[index]))))
}

pub fn soa(zone: &Name, ZoneHeader { serial, ttl }: ZoneHeader) -> Result<Record> {
    let soa = SOA::new(
        Name::from_ascii(ZoneHeader::NAME_SERVER)?,
        Name::from_ascii(ZoneHeader::MAILBOX)?,
        serial,
        ZoneHeader::REFRESH_SECONDS,
        ZoneHeader::RETRY_SECONDS,
        ZoneHeader::EXPIRE_SECONDS,
        ttl,
    );
    Ok(Record::from_rdata(zone.clone(), ttl, RData::SOA(soa)))
}

fn rule(zone: &Name, ttl: u32, line: &str) -> Result<Record> {
    let ZoneRule { owner, target } =
        ZoneRule::parse(line).context("the zone's file has a line that iocsync did not write")?;
    let owner = Name::from_labels(labels(owner).chain(zone.iter()))?;
    Ok(Record::from_rdata(owner, ttl, RData::CNAME(CNAME(Name::from_labels(labels(target))?))))
}

/// Gives the labels as bytes, since the library's parser refuses some real names, such as those that begin with `-`.
pub fn labels(name: &str) -> impl Iterator<Item = &[u8]> {
    name.split('.').filter(|label| !label.is_empty()).map(str::as_bytes)
}

/// The messages that answer one request.
pub struct Response {
    /// Each message is a copy of this one, with some of the records.
    template: Message,
    records: Peekable<Records>,
    signature: Option<Signature>,
    has_begun: bool,
}

impl Response {
    pub fn new(
        request: &Message,
        records: Result<Records, ResponseCode>,
        signature: Option<Signature>,
    ) -> Self {
        let mut template = Message::response(request.id, request.op_code);
        template.metadata = Metadata::response_from_request(&request.metadata);
        template.metadata.authoritative = records.is_ok();
        template.metadata.response_code = records.as_ref().err().copied().unwrap_or(ResponseCode::NoError);
        template.queries.extend(request.queries.first().cloned());
        if request.edns.is_some() {
            template.edns.insert(Edns::new()).set_max_payload(UDP_PAYLOAD_BYTES);
        }
        let records = records.unwrap_or_else(|_| Box::new(std::iter::empty()));
        Self { template, records: records.peekable(), signature, has_begun: false }
    }

    pub fn is_success(&self) -> bool {
        self.template.response_code == ResponseCode::NoError
    }

    /// Returns `None` after the last message. This blocks if the response is a whole zone.
    pub fn next_message(&mut self, now: Time) -> Result<Option<Vec<u8>>> {
        if std::mem::replace(&mut self.has_begun, true) && self.records.peek().is_none() {
            return Ok(None);
        }
        let mut message = self.template.clone();
        let mut size = 0;
        while size < MESSAGE_BYTES
            && let Some(record) = self.records.next().transpose()?
        {
            let data_bytes = if let RData::CNAME(target) = &record.data {
                target.len()
            } else {
                ZoneHeader::MAX_BYTES as usize
            };
            size += record.name.len() + RECORD_OVERHEAD_BYTES + data_bytes;
            message.answers.push(record);
        }
        let mut bytes = message.to_vec()?;
        if let Some(signature) = &mut self.signature {
            signature.sign(&mut bytes, message.id, now)?;
        }
        Ok(Some(bytes))
    }
}
