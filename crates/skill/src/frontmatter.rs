//! The YAML block at the top of a skill: where it ends, the mistakes that Claude Code repairs,
//! and its fields.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::injection::is_whitespace;
use crate::tools::split_rules;
use crate::yaml::{self, YamlError};
use skillcage_base::{InputError, SourceFile, Span};

/// One rule of `allowed-tools` or `disallowed-tools`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ToolEntry {
    /// The rule, such as `Bash(git *)`.
    pub text: String,
    /// The rule in the file, or its key when YAML escapes change its spelling.
    pub span: Span,
}

/// A skill's fields. All are absent when [`Frontmatter::problem`] is set.
#[derive(Clone, Debug, Default)]
pub struct Frontmatter {
    /// The YAML between the two `---`, if the file has them.
    pub span: Option<Span>,
    /// Why the block could not be read.
    pub problem: Option<InputError>,
    /// Each line that is not valid YAML as written, with what Claude Code reads in its place.
    pub repairs: Vec<(usize, String)>,
    /// `None` when there is no such key, which differs from an empty list.
    pub allowed_tools: Option<Vec<ToolEntry>>,
    /// What the skill gives up.
    pub disallowed_tools: Vec<ToolEntry>,
    /// Every field, known or not.
    pub fields: Map<String, Value>,
}

impl Frontmatter {
    /// Reads the block, and gives the offset at which the body starts.
    pub(crate) fn parse(source: &SourceFile) -> (Self, usize) {
        let Some((span, body_start)) = find_block(source.text()) else {
            return (Self::default(), 0);
        };
        let mut frontmatter = Self { span: Some(span.clone()), ..Self::default() };
        let locate = |error: YamlError| InputError {
            location: source.location_of_line(source.line_of(span.start) + error.line - 1),
            message: error.message,
        };
        let block = &source.text()[span.clone()];
        let fields = yaml::check_limits(block).and_then(|()| {
            parse_fields(block).or_else(|_| {
                let repaired = repair(block);
                let fields = parse_fields(&repaired)?;
                let lines = (source.line_of(span.start)..).zip(block.lines().zip(repaired.lines()));
                frontmatter.repairs = lines
                    .filter(|(_, (old, new))| old != new)
                    .map(|(line, (_, new))| (line, new.to_owned()))
                    .collect();
                Ok(fields)
            })
        });
        match fields {
            Ok(fields) => frontmatter.fields = fields,
            Err(error) => frontmatter.problem = Some(locate(error)),
        }
        frontmatter.allowed_tools = frontmatter.tools(source, "allowed-tools");
        frontmatter.disallowed_tools =
            frontmatter.tools(source, "disallowed-tools").unwrap_or_default();
        (frontmatter, body_start)
    }

    /// A field as text. A list such as `argument-hint: [file]` is given as it was written.
    pub fn text(&self, key: &str) -> Option<String> {
        self.fields.get(key).and_then(as_text)
    }

    /// A boolean field, in any of the spellings that Claude Code takes.
    pub fn flag(&self, key: &str) -> Option<bool> {
        match self.text(key)?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }

    /// The names of `arguments`, in order. A number cannot be a name.
    pub fn argument_names(&self) -> Vec<String> {
        let items = self.items("arguments");
        let names = items.iter().flat_map(|item| item.split_whitespace());
        names
            .filter(|name| !name.bytes().all(|byte| byte.is_ascii_digit()))
            .map(str::to_owned)
            .collect()
    }

    /// The globs of `paths`. A comma inside braces belongs to its glob.
    pub fn paths(&self) -> Vec<String> {
        let mut depth = 0_usize;
        let mut is_separator = |c| {
            depth = (depth + usize::from(c == '{')).saturating_sub(usize::from(c == '}'));
            c == ',' && depth == 0
        };
        let joined = self.items("paths").join(",");
        joined
            .split(&mut is_separator)
            .map(str::trim)
            .filter(|glob| !glob.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Where the last top-level `key:` stands.
    pub fn key_span(&self, source: &SourceFile, key: &str) -> Option<Span> {
        let span = self.span.clone()?;
        let text = &source.text()[..span.end];
        let starts_line = |at: usize| text[..at].trim_end_matches(['"', '\'']).ends_with('\n');
        let ends_key =
            |at: usize| text[at..].trim_start_matches(['"', '\'', ' ', '\t']).starts_with(':');
        let mut found = text.rmatch_indices(key).map(|(at, _)| at..at + key.len());
        found.find(|key| starts_line(key.start) && ends_key(key.end))
    }

    fn items(&self, key: &str) -> Vec<String> {
        match self.fields.get(key) {
            Some(Value::Array(items)) => {
                items.iter().filter_map(Value::as_str).map(str::to_owned).collect()
            }
            Some(Value::String(text)) => vec![text.clone()],
            _ => Vec::new(),
        }
    }

    fn tools(&self, source: &SourceFile, key: &str) -> Option<Vec<ToolEntry>> {
        self.fields.get(key)?;
        let block = self.span.clone()?;
        let key_span = self.key_span(source, key).unwrap_or(block.start..block.start);
        let mut cursor = key_span.end;
        let items = self.items(key);
        let entries = items.iter().flat_map(|item| split_rules(item)).map(|rule| {
            let found = source.find_near(cursor, rule).filter(|at| cursor + at < block.end);
            let span = found.map_or(key_span.clone(), |at| cursor + at..cursor + at + rule.len());
            cursor = cursor.max(span.end);
            ToolEntry { text: rule.to_owned(), span }
        });
        Some(entries.collect())
    }
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::Object(_) => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => {
            Some(format!("[{}]", items.iter().filter_map(as_text).collect::<Vec<_>>().join(", ")))
        }
        other => Some(other.to_string()),
    }
}

/// The block ends at the first `---`, even inside a value, as it does in Claude Code.
fn find_block(text: &str) -> Option<(Span, usize)> {
    let (rest_of_line, _) = text.strip_prefix("---")?.split_once('\n')?;
    if !rest_of_line.chars().all(is_whitespace) {
        return None;
    }
    let start = "---".len() + rest_of_line.len() + 1;
    let end = start + text[start..].find("---")?;
    let body = text[end + "---".len()..].trim_start_matches(is_whitespace);
    Some((start..end, text.len() - body.len()))
}

/// A JSON value lets the last of two equal keys win, as Claude Code does.
fn parse_fields(block: &str) -> Result<Map<String, Value>, YamlError> {
    match yaml::parse(block)? {
        Value::Object(fields) => Ok(fields),
        Value::Null => Ok(Map::new()),
        _ => Err(YamlError { line: 1, message: "expected `key: value` lines".into() }),
    }
}

/// Turns tab indentation into spaces and quotes the one-line values that YAML misreads.
/// Lines keep their numbers.
fn repair(block: &str) -> String {
    let mut repaired = String::new();
    let mut lines = block.lines().peekable();
    while let Some(line) = lines.next() {
        let unindented = line.trim_start_matches('\t');
        repaired.push_str(&"  ".repeat(line.len() - unindented.len()));
        let continues = lines.peek().is_some_and(|next| next.starts_with([' ', '\t', ']', '}']));
        match line.split_once(':').map(|(key, value)| (key, value.trim())) {
            Some((key, value))
                if is_top_level_key(key)
                    && (value.contains(": ")
                        || value.ends_with(':')
                        || value.contains(|c| "{}[]*&#!|>%@`".contains(c)))
                    && !(continues && value.starts_with(['[', '{', '"', '\'']))
                    && parse_fields(line).is_err() =>
            {
                repaired.push_str(&format!("{key}: {}", Value::from(value)));
            }
            _ => repaired.push_str(unindented),
        }
        repaired.push('\n');
    }
    repaired
}

fn is_top_level_key(key: &str) -> bool {
    !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(yaml: &str) -> Frontmatter {
        Frontmatter::parse(&SourceFile::new("SKILL.md", &format!("---\n{yaml}\n---\nbody"))).0
    }

    fn rules(yaml: &str) -> Vec<String> {
        parse(yaml).allowed_tools.unwrap().into_iter().map(|entry| entry.text).collect()
    }

    #[test]
    fn repairs_keep_the_grant() {
        for mistake in [
            "description: Use when: x",
            "argument-hint: [a] [b]",
            "name: {{NAME}}",
            "metadata:\n\tk: v",
        ] {
            assert_eq!(
                rules(&format!("{mistake}\nallowed-tools: [\n  Read,\n  Bash(a *)\n]")),
                ["Read", "Bash(a *)"]
            );
        }
    }

    #[test]
    fn an_unreadable_block_names_its_line_and_grants_nothing() {
        let frontmatter = parse("allowed-tools: Bash\nmetadata:\n  k: a: b");
        assert_eq!(frontmatter.problem.unwrap().location.line, Some(4));
        assert_eq!(frontmatter.allowed_tools, None);
    }

    #[test]
    fn reads_each_kind_of_field() {
        let frontmatter = parse(
            "user-invocable: No\nargument-hint: [file]\narguments: a 7 b\npaths: '*.{c,h}, doc/*'",
        );
        assert_eq!(frontmatter.flag("user-invocable"), Some(false));
        assert_eq!(frontmatter.text("argument-hint").unwrap(), "[file]");
        assert_eq!(frontmatter.argument_names(), ["a", "b"]);
        assert_eq!(frontmatter.paths(), ["*.{c,h}", "doc/*"]);
    }

    #[test]
    fn costly_shapes_are_refused() {
        assert!(
            parse(&format!("a: {}", "[".repeat(5000)))
                .problem
                .unwrap()
                .message
                .contains("more brackets")
        );
        assert!(
            parse(&format!("a: &x 1\nb: [{}]", "*x,".repeat(99)))
                .problem
                .unwrap()
                .message
                .contains("aliases")
        );
    }
}
