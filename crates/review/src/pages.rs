//! A report for people: in a terminal, in a pull request, or as one HTML page.
//! All three show the same outline, and each keeps a skill's text as text.

use skillcage_engine::printable;

use crate::Detail;
use crate::outline::{DIFF, Item, OutlineRow, Section};
use crate::report::Report;
use crate::verdict::Level;

const MAX_COLUMN_CHARACTERS: usize = 40;

/// Whether a terminal's text gets colours.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Colours {
    On,
    Off,
}

/// Rows with their cells in columns.
pub fn columns<'a>(rows: impl Iterator<Item = &'a Vec<String>> + Clone) -> Vec<String> {
    let width = |column: usize| {
        rows.clone()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
            .min(MAX_COLUMN_CHARACTERS)
    };
    let widths: Vec<_> = (0..rows.clone().next().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{:width$}  ", printable(cell, &[])))
            .collect::<String>()
    };
    rows.clone().map(|row| line(row).trim_end().to_owned()).collect()
}

fn escape(text: &str) -> String {
    printable(text, &['\n', '\t'])
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn linked(text: &str, finding: Option<&str>) -> String {
    finding.map_or(escape(text), |id| format!("<a href=\"#finding-{id}\">{}</a>", escape(text)))
}

/// Boxes that hide rows and findings by their level, through the style sheet alone.
fn html_filter() -> String {
    let choice = |level: Level| {
        let name = level.name().to_lowercase();
        format!("<label><input type=\"checkbox\" id=\"show-{name}\" checked> {name}</label>")
    };
    format!(
        "<form>Show: {}</form>",
        [Level::Dangerous, Level::Faulty, Level::Caution, Level::Clear].map(choice).concat()
    )
}

fn html_item(item: &Item) -> String {
    let marked = |line: &str| match line.bytes().next() {
        Some(b'+') => format!("<ins>{}</ins>", escape(line)),
        Some(b'-') => format!("<del>{}</del>", escape(line)),
        _ => escape(line),
    };
    let row = |(label, values): &(&str, Vec<String>)| {
        let shown = values.iter().map(|value| {
            if *label == DIFF {
                value.split_inclusive('\n').map(marked).collect()
            } else {
                escape(value)
            }
        });
        format!(
            "<dt>{label}</dt>{}",
            shown.map(|value| format!("<dd><code>{value}</code></dd>")).collect::<String>()
        )
    };
    let rows: String = item.rows.iter().map(row).collect();
    format!(
        "<article class=\"{}\"{}><h3>{}</h3><dl>{rows}</dl></article>\n",
        item.level.name().to_lowercase(),
        item.id.as_ref().map(|id| format!(" id=\"finding-{id}\"")).unwrap_or_default(),
        linked(&item.title, item.link.as_deref())
    )
}

fn html_section((section, number): (&Section, usize)) -> String {
    let row = |(OutlineRow { level, cells, link }, index): (&OutlineRow, usize)| {
        let tag = if index == 0 { "th" } else { "td" };
        let cells: String = cells
            .iter()
            .zip(0..)
            .map(|(cell, column)| {
                format!("<{tag}>{}</{tag}>", linked(cell, link.as_deref().filter(|_| column == 1)))
            })
            .collect();
        format!("<tr class=\"{}\">{cells}</tr>\n", level.name().to_lowercase())
    };
    let table = if section.table.is_empty() {
        String::new()
    } else {
        format!("<table>{}</table>", section.table.iter().zip(0..).map(row).collect::<String>())
    };
    let (items, open): (String, _) = (
        section.items.iter().map(html_item).collect(),
        if section.is_folded { "" } else { " open" },
    );
    // A link to what is inside unfolds it.
    format!(
        "<details{open}><summary><h2>{}</h2></summary><div id=\"part-{number}\">\n{table}{items}</div></details>\n",
        section.heading
    )
}

impl Report {
    /// The report as text for a terminal.
    pub fn text(&self, detail: Detail, colours: Colours) -> String {
        let paint = |code: &str, text: &str| {
            if colours == Colours::On && !code.is_empty() {
                format!("\x1b[{code}m{text}\x1b[0m")
            } else {
                text.to_owned()
            }
        };
        let code_of = |level| match level {
            Level::Dangerous => "1;31",
            Level::Faulty => "31",
            Level::Caution => "33",
            Level::Clear => "",
        };
        let mut page = String::new();
        for section in self.outline(detail) {
            page += &format!("{}\n", paint("1", section.heading));
            for (OutlineRow { level, .. }, line) in
                section.table.iter().zip(columns(section.table.iter().map(|row| &row.cells)))
            {
                page += &format!("  {}\n", paint(code_of(*level), &line));
            }
            for item in section.items {
                page +=
                    &format!("  {}\n", paint(code_of(item.level), &printable(&item.title, &[])));
                for (label, values) in item.rows {
                    for (index, line) in values.iter().flat_map(|value| value.lines()).enumerate() {
                        let line = printable(line, &['\t']);
                        page += &match (label, line.bytes().next()) {
                            (DIFF, Some(b'+')) => format!("    {}\n", paint("32", &line)),
                            (DIFF, Some(b'-')) => format!("    {}\n", paint("31", &line)),
                            (DIFF, _) => format!("    {line}\n"),
                            _ => format!("    {:11} {line}\n", if index == 0 { label } else { "" }),
                        };
                    }
                }
            }
            page += "\n";
        }
        page
    }

    /// The report as Markdown for a pull request. All of the skill's text is code there, so it can neither link nor mention.
    pub fn markdown(&self, detail: Detail) -> String {
        let ticks = |text: &str, least: usize| {
            "`".repeat((text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1).max(least))
        };
        let code = |text: &str| format!("{0} {1} {0}", ticks(text, 1), printable(text, &[]));
        let block = |language: &str, text: &str| {
            format!(
                "\n{0}{language}\n{1}\n{0}\n",
                ticks(text, 3),
                printable(text.trim_end(), &['\n', '\t'])
            )
        };
        let mut page = "## skillcage review\n".to_owned();
        for section in self.outline(detail) {
            page += &format!("\n### {}\n\n", section.heading);
            if !section.table.is_empty() {
                page.push_str(&block(
                    "text",
                    &columns(section.table.iter().map(|row| &row.cells)).join("\n"),
                ));
            }
            for item in section.items {
                let mark = match item.level {
                    Level::Dangerous | Level::Faulty => ":x: ",
                    Level::Caution => ":warning: ",
                    Level::Clear => "",
                };
                page += &format!("- {mark}{}\n", code(&item.title));
                for (label, values) in item.rows {
                    page.extend(values.iter().map(|value| {
                        if label == DIFF {
                            block(DIFF, value)
                        } else {
                            format!("  - {label}: {}\n", code(value))
                        }
                    }));
                }
            }
        }
        page
    }

    /// One page that loads nothing and runs nothing.
    pub fn html(&self) -> String {
        let (title, style, sections) = (
            format!("skillcage review: {}", escape(&self.name)),
            include_str!("report.css"),
            self.outline(Detail::Full),
        );
        let link = |(section, number): (&Section, usize)| {
            let count = section.items.len().max(section.table.len().saturating_sub(1));
            let count = if count > 1 && number > 0 { format!(" ({count})") } else { String::new() };
            format!("<a href=\"#part-{number}\">{}{count}</a>", section.heading)
        };
        let (contents, body): (String, String) = (
            sections.iter().zip(0..).map(link).collect(),
            sections.iter().zip(0..).map(html_section).collect(),
        );
        format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{title}</title><style>{style}</style>\n<h1>{title}</h1>\n<nav>{contents}</nav>\n{}\n{body}</html>\n",
            html_filter()
        )
    }
}
