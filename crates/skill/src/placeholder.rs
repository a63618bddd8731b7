//! Finds `$ARGUMENTS`, `$N`, `$name` and `${CLAUDE_…}` in a body.

use skillcage_base::Span;

/// A `${CLAUDE_…}` variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    /// The skill's folder.
    SkillDir,
    /// The directory in which the run started.
    ProjectDir,
    /// The agent's session.
    SessionId,
    /// The model's effort level.
    Effort,
    /// The plugin's folder.
    PluginRoot,
    /// The plugin's persistent data.
    PluginData,
}

impl Variable {
    /// Every variable.
    pub const ALL: [Self; 6] = [
        Self::SkillDir,
        Self::ProjectDir,
        Self::SessionId,
        Self::Effort,
        Self::PluginRoot,
        Self::PluginData,
    ];

    /// Its name, without `${}`.
    pub fn name(self) -> &'static str {
        match self {
            Self::SkillDir => "CLAUDE_SKILL_DIR",
            Self::ProjectDir => "CLAUDE_PROJECT_DIR",
            Self::SessionId => "CLAUDE_SESSION_ID",
            Self::Effort => "CLAUDE_EFFORT",
            Self::PluginRoot => "CLAUDE_PLUGIN_ROOT",
            Self::PluginData => "CLAUDE_PLUGIN_DATA",
        }
    }
}

/// What a placeholder stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlaceholderKind {
    /// `$ARGUMENTS`.
    AllArguments,
    /// `$N` or `$ARGUMENTS[N]`, which stays as written when there is no such argument.
    Indexed(usize),
    /// A declared name, which is empty when there is no argument at its position.
    Named(usize),
    /// `${CLAUDE_…}`.
    Variable(Variable),
    /// The backslash that keeps the next placeholder literal. It is removed.
    Escape,
}

/// Text that rendering replaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder {
    /// The placeholder's place in the text.
    pub span: Span,
    /// Its meaning.
    pub kind: PlaceholderKind,
}

impl Placeholder {
    /// The `${CLAUDE_…}` variables of a text that takes no arguments, such as a script call.
    pub fn variables_in(text: &str) -> Vec<Self> {
        let variable = |(at, _)| {
            let (length, kind) = variable_at(&text[at + 1..])?;
            Some(Self { span: at..at + 1 + length, kind })
        };
        text.match_indices('$').filter_map(variable).collect()
    }
}

/// The placeholders of `text[body_start..]`, in order.
pub(crate) fn find_placeholders(
    text: &str,
    body_start: usize,
    names: &[String],
) -> Vec<Placeholder> {
    let awk_programs = find_awk_programs(text, body_start);
    let in_awk = |at: usize| {
        let next = awk_programs.partition_point(|program| program.end <= at);
        awk_programs.get(next).is_some_and(|program| program.contains(&at))
    };
    let mut found = Vec::new();
    let mut cursor = body_start;
    while let Some(at) = text[cursor..].find('$').map(|at| cursor + at) {
        cursor = at + 1;
        let (before, rest) = (&text[body_start..at], &text[cursor..]);
        let is_numeric = rest.starts_with(|c: char| c.is_ascii_digit());
        let argument = argument_at(rest, names);
        if before.ends_with('\\') && !before.ends_with("\\\\") && (argument.is_some() || is_numeric)
        {
            found.push(Placeholder { span: at - 1..at, kind: PlaceholderKind::Escape });
        } else if let Some((length, kind)) =
            argument.filter(|_| !(is_numeric && in_awk(at))).or_else(|| variable_at(rest))
        {
            cursor += length;
            found.push(Placeholder { span: at..cursor, kind });
        }
    }
    found
}

fn variable_at(rest: &str) -> Option<(usize, PlaceholderKind)> {
    let inner = rest.strip_prefix('{')?;
    let is_named = |variable: &Variable| {
        inner.strip_prefix(variable.name()).is_some_and(|end| end.starts_with('}'))
    };
    let variable = Variable::ALL.into_iter().find(is_named)?;
    Some((variable.name().len() + 2, PlaceholderKind::Variable(variable)))
}

fn argument_at(rest: &str, names: &[String]) -> Option<(usize, PlaceholderKind)> {
    let continues_word =
        |after: &str| after.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let is_named = |name: &String| {
        rest.strip_prefix(name.as_str())
            .is_some_and(|after| !continues_word(after) && !after.starts_with('['))
    };
    if let Some((position, name)) = names
        .iter()
        .enumerate()
        .filter(|(_, name)| is_named(name))
        .max_by_key(|(_, name)| name.len())
    {
        return Some((name.len(), PlaceholderKind::Named(position)));
    }
    if let Some(after) = rest.strip_prefix("ARGUMENTS") {
        let indexed = after.strip_prefix('[').and_then(split_number).and_then(|(index, end)| {
            Some((rest.len() - end.strip_prefix(']')?.len(), PlaceholderKind::Indexed(index)))
        });
        return indexed.or(Some(("ARGUMENTS".len(), PlaceholderKind::AllArguments)));
    }
    let (index, after) = split_number(rest)?;
    let length = rest.len() - after.len();
    let is_amount = after.strip_prefix(['.', ',']).and_then(split_number).is_some();
    let has_leading_zero = length > 1 && rest.starts_with('0');
    (!is_amount && !has_leading_zero && !continues_word(after))
        .then_some((length, PlaceholderKind::Indexed(index)))
}

fn split_number(text: &str) -> Option<(usize, &str)> {
    let after = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &text[..text.len() - after.len()];
    (!digits.is_empty()).then(|| (digits.parse().unwrap_or(usize::MAX), after))
}

/// The single-quoted programs that follow `awk` and its options, in prose as in commands.
fn find_awk_programs(text: &str, body_start: usize) -> Vec<Span> {
    let mut programs = Vec::new();
    let mut cursor = body_start;
    while let Some(at) = text[cursor..].find("awk").map(|at| cursor + at) {
        cursor = at + "awk".len();
        let before = text[..at].strip_suffix(['g', 'm', 'n']).unwrap_or(&text[..at]);
        if before.ends_with(|c: char| c.is_alphanumeric() || c == '_')
            || !text[cursor..].starts_with([' ', '\t'])
        {
            continue;
        }
        let mut expects_value = false;
        while let Some(word) = next_word(text, cursor) {
            cursor = word.end;
            let spelled = &text[word.clone()];
            if !expects_value && !spelled.starts_with('-') {
                if spelled.starts_with('\'') {
                    programs.push(word);
                }
                break;
            }
            expects_value = matches!(spelled, "-F" | "-v" | "-f");
        }
    }
    programs
}

/// The next shell word on this logical line, quotes included.
fn next_word(text: &str, from: usize) -> Option<Span> {
    let mut rest = text[from..].trim_start_matches([' ', '\t']);
    while let Some(continued) = rest.strip_prefix("\\\n").or_else(|| rest.strip_prefix("\\\r\n")) {
        rest = continued.trim_start_matches([' ', '\t']);
    }
    let start = text.len() - rest.len();
    let mut quote = None;
    let mut escaped = false;
    let length = rest.find(|c: char| {
        match quote {
            _ if escaped => escaped = c == '\r',
            Some(open) if open == c => quote = None,
            None | Some('"') if c == '\\' => escaped = true,
            None if c == '\'' || c == '"' => quote = Some(c),
            None => return c.is_whitespace() || "`|;&)".contains(c),
            Some(_) => {}
        }
        false
    });
    let length = length.or(quote.is_none().then_some(rest.len()))?;
    (length > 0).then_some(start..start + length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(body: &str) -> Vec<&str> {
        find_placeholders(body, 0, &["file".into()])
            .into_iter()
            .map(|found| &body[found.span])
            .collect()
    }

    #[test]
    fn respects_boundaries() {
        assert_eq!(
            found(
                "$0 $1x $01 $1.50 $2,400 $ARGUMENTS[1] $ARGUMENTSX $file $files ${CLAUDE_EFFORT} ${0} \\$1 \\\\$2"
            ),
            ["$0", "$ARGUMENTS[1]", "$ARGUMENTS", "$file", "${CLAUDE_EFFORT}", "\\", "$2"]
        );
    }

    #[test]
    fn fields_of_an_awk_program_are_awks() {
        assert_eq!(
            found("awk -F ':' -v n=$0 '\n{print $1}\n' $2; hawk '$3'; awk \"$4\""),
            ["$0", "$2", "$3", "$4"]
        );
    }
}
