//! Splits an `allowed-tools` value into rules.

/// Splits at spaces and commas outside parentheses. As in Claude Code, parentheses do not nest,
/// and tabs and line breaks do not split. Unlike there, `Bash (x *)` stays one malformed rule, and
/// does not become a grant of all of `Bash`.
pub(crate) fn split_rules(value: &str) -> impl Iterator<Item = &str> {
    let mut in_parentheses = false;
    let mut rest = value.chars();
    value
        .split(move |c| {
            rest.next();
            in_parentheses = c == '(' || (in_parentheses && c != ')');
            !in_parentheses && (c == ',' || (c == ' ' && !rest.as_str().starts_with([' ', '('])))
        })
        .map(str::trim)
        .filter(|rule| !rule.is_empty())
}

#[cfg(test)]
mod tests {
    use super::split_rules;

    #[test]
    fn splits_outside_parentheses_only() {
        let split = |value| split_rules(value).collect::<Vec<_>>();
        assert_eq!(split("Read,Bash(git add *), Grep"), ["Read", "Bash(git add *)", "Grep"]);
        assert_eq!(split("Bash(x (y) z)"), ["Bash(x (y)", "z)"]);
        assert_eq!(split("Read  Bash  (x *)"), ["Read", "Bash  (x *)"]);
        assert_eq!(split("Read\tGrep\n"), ["Read\tGrep"]);
    }
}
