//! Which skills ran where, and what they needed.

use serde::Serialize;
use skillcage_engine::printable;

use super::tally::{Counts, Key, Tally, Usage};
use crate::pages::columns;

const MAX_NAMED: usize = 6;
const SHORT_DIGEST: std::ops::Range<usize> = 7..19;
pub(super) const EVERYDAY: &str = "everyday commands";

/// As `audit summary --format json` prints it.
#[derive(Serialize)]
pub struct Summary<'a> {
    version: u32,
    records: u64,
    from: Option<&'a str>,
    to: Option<&'a str>,
    machines: &'a Counts,
    machines_in_report_mode: &'a Counts,
    unconfined: u64,
    complete: bool,
    skills: Vec<SummaryRow<'a>>,
}

#[derive(Serialize)]
struct SummaryRow<'a> {
    name: &'a str,
    digest: Option<&'a str>,
    everyday: bool,
    #[serde(flatten)]
    tally: &'a Tally,
}

impl Usage {
    /// The most used skill comes first, and everyday commands last.
    pub fn summary<'a>(&'a self) -> Summary<'a> {
        let row = |(key, tally): (&'a Key, &'a Tally)| match key {
            Key::Version { name, digest } => SummaryRow {
                name,
                digest: Some(digest.as_str()).filter(|digest| !digest.is_empty()),
                everyday: false,
                tally,
            },
            Key::Everyday => SummaryRow { name: EVERYDAY, digest: None, everyday: true, tally },
        };
        let mut skills: Vec<_> = self.tallies.iter().map(row).collect();
        skills.sort_by_key(|row| (row.everyday, std::cmp::Reverse(row.tally.calls)));
        Summary {
            version: 1,
            records: self.records,
            from: self.period.as_ref().map(|(first, _)| first.as_str()),
            to: self.period.as_ref().map(|(_, last)| last.as_str()),
            machines: &self.machines,
            machines_in_report_mode: &self.reporting_machines,
            unconfined: self.unconfined,
            complete: !self.is_partial(),
            skills,
        }
    }
}

/// The most frequent ones.
pub(super) fn named(counts: &Counts) -> String {
    let mut items: Vec<_> = counts.iter().collect();
    items.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let shown: Vec<_> = items.iter().take(MAX_NAMED).map(|(item, _)| item.as_str()).collect();
    let more = items.len() - shown.len();
    printable(&shown.join(", "), &[])
        + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

impl Summary<'_> {
    /// A table, and then each skill that has needed something.
    pub fn text(&self) -> String {
        let day = |time: Option<&str>| {
            printable(time.and_then(|time| time.get(..10)).unwrap_or("?"), &[])
        };
        let mut lines = vec![
            format!("records     {}, from {} to {}", self.records, day(self.from), day(self.to)),
            format!(
                "machines    {}, of which {} in report mode",
                self.machines.len(),
                self.machines_in_report_mode.len()
            ),
            format!(
                "unconfined  {} commands that were no skill's, or were let through",
                self.unconfined
            ),
            String::new(),
        ];
        let header = ["SKILL", "DIGEST", "CALLS", "REFUSED", "MACHINES", "USERS", "AGENTS"]
            .map(str::to_owned)
            .to_vec();
        let table: Vec<_> =
            [header].into_iter().chain(self.skills.iter().map(SummaryRow::cells)).collect();
        lines.extend(columns(table.iter()));
        lines.extend(self.skills.iter().flat_map(SummaryRow::details));
        lines.join("\n") + "\n"
    }
}

impl SummaryRow<'_> {
    fn short_digest(&self) -> String {
        printable(self.digest.and_then(|digest| digest.get(SHORT_DIGEST)).unwrap_or_default(), &[])
    }

    fn cells(&self) -> Vec<String> {
        let tally = self.tally;
        vec![
            printable(self.name, &[]),
            self.short_digest(),
            tally.calls.to_string(),
            tally.refused.to_string(),
            tally.machines.len().to_string(),
            tally.users.len().to_string(),
            named(&tally.agents),
        ]
    }

    fn details(&self) -> Vec<String> {
        let tally = self.tally;
        let mut facts: Vec<_> = [("THEFT?".to_owned(), named(&tally.suspicions))].into();
        if tally.lacks_approval {
            facts.push(("needs".into(), "an approval".into()));
        }
        facts.extend(
            tally
                .wanted
                .iter()
                .map(|(list, items)| (format!("{list:?}").to_lowercase(), named(items))),
        );
        facts.extend(tally.seconds.map(|seconds| ("seconds".into(), seconds.to_string())));
        facts.push(("credentials".into(), named(&tally.credentials)));
        facts.push(("refused".into(), named(&tally.refusals)));
        facts.retain(|(_, text)| !text.is_empty());
        if facts.is_empty() {
            return Vec::new();
        }
        facts.push(("ran on".into(), named(&tally.machines)));
        let heading = format!("\n{} {}", printable(self.name, &[]), self.short_digest())
            .trim_end()
            .to_owned();
        [heading]
            .into_iter()
            .chain(facts.into_iter().map(|(label, text)| format!("  {label:12}{text}")))
            .collect()
    }
}
