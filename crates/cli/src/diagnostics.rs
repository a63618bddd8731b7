//! Messages with the source underlined, as rustc prints them.

use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use skillcage_engine::policy::{CommandVerdict, Verdict};
use skillcage_engine::skill::{SourceFile, Span};
use skillcage_engine::{Severity, mask, printable};
use skillcage_review::Finding;

use crate::terminal::line;

const MAX_TITLE_CHARACTERS: usize = 100;
/// So that the cost of a message does not grow with the length of its line.
const MAX_CONTEXT_BYTES: usize = 400;

pub struct Diagnostic<'a> {
    pub level: Level<'static>,
    pub rule: Option<&'a str>,
    pub title: String,
    /// Paths are shown from here.
    pub root: &'a Path,
    pub text: &'a SourceFile,
    pub span: Span,
    pub label: String,
    pub help: Option<String>,
}

impl Diagnostic<'_> {
    pub fn render(&self, style: &Renderer) -> String {
        let source = self.text.text();
        let first_line = self.text.line_of(self.span.start);
        let span = self.span.start
            ..source.floor_char_boundary(self.span.end.min(self.span.start + MAX_CONTEXT_BYTES));
        let start = self
            .text
            .line_span(first_line)
            .start
            .max(source.floor_char_boundary(span.start.saturating_sub(MAX_CONTEXT_BYTES)));
        let line_end =
            self.text.line_span(self.text.line_of(span.end.saturating_sub(1).max(span.start))).end;
        let end =
            line_end.min(source.floor_char_boundary(span.end + MAX_CONTEXT_BYTES)).max(span.end);

        let shown = |text: &str| printable(&mask(&text.replace("\r\n", "\n")), &['\n', '\t']);
        let [before, inside, after] = [
            &source[start..span.start],
            &source[span.clone()],
            source[span.end..end].trim_end_matches('\r'),
        ]
        .map(shown);
        let path = self
            .text
            .path()
            .strip_prefix(self.root)
            .unwrap_or(self.text.path())
            .display()
            .to_string();
        // A secret of a shape that output masking does not know is still not shown.
        let inside = if self.rule == Some("secret") { "[masked]".into() } else { inside };
        let marked = AnnotationKind::Primary
            .span(before.len()..before.len() + inside.len())
            .label(Some(line(&self.label)).filter(|label| !label.is_empty()));
        let snippet = Snippet::source([before, inside, after].concat())
            .line_start(first_line)
            .path(line(&path))
            .annotation(marked);
        let title = self.level.clone().primary_title(line(&mask(&self.title)));
        let title = match self.rule {
            Some(rule) => title.id(line(rule)),
            None => title,
        };
        let group = if source.is_empty() {
            title.element(Origin::path(line(&path)))
        } else {
            title.element(snippet)
        };
        style.render(&[
            group.elements(self.help.iter().map(|help| Level::HELP.message(line(&mask(help)))))
        ])
    }
}

pub fn finding(finding: &Finding, root: &Path, style: &Renderer) -> String {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let (title, span, help) =
        (finding.message.clone(), finding.span.clone(), Some(finding.help.clone()));
    Diagnostic {
        level,
        rule: Some(&finding.rule),
        title,
        root,
        text: &finding.file,
        span,
        label: String::new(),
        help,
    }
    .render(style)
        + "\n\n"
}

pub fn verdicts<'a>(
    text: &SourceFile,
    verdicts: impl IntoIterator<Item = &'a CommandVerdict>,
    style: Renderer,
) -> String {
    let root = &std::env::current_dir().unwrap_or_default();
    let render = |verdict: &CommandVerdict| {
        let (level, label, help) = match &verdict.ruling {
            Verdict::Allowed(basis) => (Level::NOTE.with_name("allowed"), basis.to_string(), None),
            Verdict::Refused(objection) => {
                (Level::ERROR.with_name("refused"), objection.to_string(), Some(objection.remedy()))
            }
        };
        let command = mask(&verdict.command);
        let mut title: String =
            command.lines().next().unwrap_or_default().chars().take(MAX_TITLE_CHARACTERS).collect();
        if title.len() < command.len() {
            title.push('…');
        }
        Diagnostic { level, rule: None, title, root, text, span: verdict.span.clone(), label, help }
            .render(&style)
            + "\n"
    };
    verdicts.into_iter().map(render).collect::<Vec<_>>().join("\n")
}
