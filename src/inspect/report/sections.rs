//! Lays a report out as tables, which the text and the HTML both show.

use super::{Counts, Report, ReportPage};
use crate::model::{Observable, Operation, Time, defang, format_duration};
use crate::sys::text::{count, percent, printable};

/// The JSON has the other rows.
const MAX_ROWS: usize = 25;
/// A longer period is shown by month.
const MAX_DAYS: usize = 62;
const MAX_CELL_CHARS: usize = 160;

#[derive(Default)]
pub struct Section {
    pub title: &'static str,
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Cell {
    pub text: String,
    pub is_number: bool,
    /// The length of the cell's bar, if its column is a chart.
    pub pixels: Option<u64>,
}

/// A column of counts.
struct Column {
    heading: &'static str,
    read: fn(&Counts) -> u64,
    is_chart: bool,
}

pub fn title(report: &Report) -> String {
    format!("iocsync report, {} to {} (UTC)", date(report.since), date(report.until))
}

pub fn headline(report: &Report) -> Vec<(String, &'static str)> {
    let total = report.total;
    let figures = [
        (report.counts_packets, total.packets_blocked, "Packets blocked"),
        (total.packets_counted > 0, total.packets_counted, "Packets counted, and not blocked"),
        (report.counts_contacts, total.contacts_blocked, "Logged queries and connections blocked"),
        (report.counts_contacts, total.contacts_got_through, "Contacts that got through"),
        (report.counts_contacts, report.machines.len() as u64, "Machines to look at"),
        (true, report.problems.iter().filter(|it| it.ended.is_none()).count() as u64, "Open problems"),
    ];
    figures
        .into_iter()
        .filter(|(is_known, ..)| *is_known)
        .map(|(_, it, label)| (grouped(it), label))
        .collect()
}

pub fn all(report: &Report) -> Vec<Section> {
    [by_day, machines, matches, decisions, problems, feeds].map(|section| section(report)).into()
}

fn columns(report: &Report, of_feeds: bool) -> Vec<Column> {
    let column =
        |applies: bool, heading, is_chart, read| applies.then_some(Column { heading, read, is_chart });
    let (packets, contacts) = (report.counts_packets, report.counts_contacts);
    let columns = [
        column(packets, "Packets blocked", true, (|it| it.packets_blocked) as fn(&Counts) -> u64),
        column(report.total.packets_counted > 0, "Only counted", false, |it| it.packets_counted),
        column(contacts, "Contacts", false, |it| it.contacts),
        column(contacts, "Blocked", !of_feeds || !packets, |it| it.contacts_blocked),
        column(contacts && !of_feeds, "Got through", false, |it| it.contacts_got_through),
        column(contacts && of_feeds, "Only its", false, |it| it.unique_contacts),
        column(report.total.probes > 0, "Probes", false, |it| it.probes),
    ];
    columns.into_iter().flatten().collect()
}

impl Section {
    fn new(
        title: &'static str,
        headings: &[&'static str],
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        Self { title, headings: headings.into(), rows: rows.into_iter().collect(), notes: Vec::new() }
    }

    /// `counts` has an item for each row.
    fn add_columns(&mut self, columns: &[Column], counts: &[Counts]) {
        for Column { heading, read, is_chart } in columns {
            self.headings.push(heading);
            let most = counts.iter().map(read).max().unwrap_or(0).max(1);
            for (row, value) in self.rows.iter_mut().zip(counts.iter().map(read)) {
                let pixels = is_chart.then(|| value.saturating_mul(ReportPage::BAR_PIXELS).div_ceil(most));
                row.push(Cell { pixels, ..number(value) });
            }
        }
    }

    fn shortened(mut self, if_empty: &str) -> Self {
        if self.rows.is_empty() {
            self.notes = vec![if_empty.into()];
        } else if self.rows.len() > MAX_ROWS {
            let more = count(self.rows.len() - MAX_ROWS, "more row");
            self.notes.insert(0, format!("Not shown: {more}. The report as JSON has all."));
            self.rows.truncate(MAX_ROWS);
        }
        self
    }
}

fn by_day(report: &Report) -> Section {
    let is_by_month = report.days.len() > MAX_DAYS;
    let mut periods: Vec<(String, Counts)> = Vec::new();
    for day in &report.days {
        let label =
            day.day.timestamp().strftime(if is_by_month { "%Y-%m" } else { "%Y-%m-%d %a" }).to_string();
        match periods.last_mut() {
            Some((last, counts)) if *last == label => *counts += day.counts,
            _ => periods.push((label, day.counts)),
        }
    }
    let columns = columns(report, false);
    let (labels, counts): (Vec<_>, Vec<_>) = periods.into_iter().filter(|_| !columns.is_empty()).unzip();
    let (title, heading) =
        if is_by_month { ("Blocked by month", "Month") } else { ("Blocked by day", "Day") };
    let mut section = Section::new(title, &[heading], labels.iter().map(|label| vec![plain(label)]));
    section.add_columns(&columns, &counts);
    let notes = [
        (!report.counts_packets, "Packets are not counted, since the config has no nftables sink."),
        (!report.counts_contacts, "Queries and connections are not counted, since no log is followed."),
        (
            report.counts_contacts,
            "A contact is a logged query or connection with a listed value. A log does not always tell its outcome.",
        ),
        (report.total.probes > 0, "A probe is a logged connection from outside that was blocked."),
    ];
    section.notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect();
    section
}

fn machines(report: &Report) -> Section {
    let rows = report.machines.iter().map(|host| {
        let first = host.top_indicators.first().and_then(|key| Observable::from_key(key));
        let place = host.top_location.as_ref().map(|it| it.in_brackets()).unwrap_or_default();
        vec![
            plain(&host.label()),
            plain(host.name.as_deref().unwrap_or("-")),
            number(host.indicators),
            number(host.tally.count),
            number(host.tally.got_through),
            plain(&host.tally.last_seen.map(date).unwrap_or_default()),
            outside(&(first.map(|first| first.value).unwrap_or_default() + &place)),
        ]
    });
    let headings = ["Machine", "Name", "Indicators", "Contacts", "Got through", "Last", "Above all"];
    let mut section = Section::new("Machines that need attention", &headings, rows);
    section.notes.push("A machine's counts include its earlier contacts with the same indicators.".into());
    section.shortened(if report.counts_contacts {
        "No machine has a sighting in this period."
    } else {
        "No log is followed."
    })
}

fn matches(report: &Report) -> Section {
    let rows = report.matches.iter().map(|found| {
        let entries = Vec::from_iter(found.matched.iter().map(ToString::to_string)).join("; ");
        vec![
            plain(&date(found.date)),
            plain(&found.kind.to_string()),
            outside(&found.title),
            outside(&entries),
        ]
    });
    Section::new("Suppliers and CVEs matched", &["Date", "Kind", "Report", "Matches"], rows)
        .shortened("No report of this period matches a watchlist.")
}

fn decisions(report: &Report) -> Section {
    let rows = report.decisions.iter().rev().map(|entry| {
        let remarks = Vec::from_iter(entry.by.reason.iter().chain(&entry.detail).map(String::as_str));
        vec![
            plain(&minute(entry.time)),
            outside(&entry.title),
            if entry.operation == Operation::Config { plain } else { outside }(&remarks.join("; ")),
        ]
    });
    Section::new("What operators decided", &["Time", "Decision", "Reason and detail"], rows)
        .shortened("The audit trail has no entry in this period.")
}

fn problems(report: &Report) -> Section {
    let rows = report.problems.iter().map(|problem| {
        let lasted = match problem.ended.zip(problem.began) {
            Some((ended, began)) => format_duration(rounded(ended.since(began))),
            None => "still open".into(),
        };
        vec![plain(&problem.began.map_or("-".into(), minute)), plain(&lasted), outside(&problem.text)]
    });
    Section::new("Outages and holds", &["Began", "Lasted", "Problem"], rows)
        .shortened("None is on record for this period.")
}

fn feeds(report: &Report) -> Section {
    let rows = report.feeds.iter().map(|feed| {
        let entries = feed.entries.map_or("-".into(), grouped);
        let figures = [entries, percent(feed.unique_share)].map(|text| Cell { text, ..number(0) });
        std::iter::once(plain(&feed.name)).chain(figures).collect()
    });
    let mut section =
        Section::new("Which sources earned their place", &["Source", "Entries", "Unique"], rows);
    section.add_columns(&columns(report, true), &Vec::from_iter(report.feeds.iter().map(|feed| feed.counts)));
    section.headings.push("Verdict");
    section.rows.iter_mut().zip(&report.feeds).for_each(|(row, feed)| row.push(plain(&feed.verdict)));
    section.notes.push(
        "A value that several sources list counts for each. Entries and their unique share are today's."
            .into(),
    );
    section
}

fn plain(text: &str) -> Cell {
    Cell { text: printable(text, MAX_CELL_CHARS), ..Cell::default() }
}

/// A mail program would turn an indicator into a link.
fn outside(text: &str) -> Cell {
    plain(&defang(text))
}

fn number(number: u64) -> Cell {
    Cell { text: grouped(number), is_number: true, pixels: None }
}

fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

fn date(time: Time) -> String {
    time.timestamp().strftime("%Y-%m-%d").to_string()
}

fn minute(time: Time) -> String {
    time.timestamp().strftime("%Y-%m-%d %H:%M").to_string()
}

fn rounded(duration: std::time::Duration) -> std::time::Duration {
    let seconds = duration.as_secs();
    std::time::Duration::from_secs(if seconds < 60 { seconds } else { seconds - seconds % 60 })
}
