//! The arguments of one invocation.

/// Arguments as one string, for `$ARGUMENTS`, and as words, for `$0` and the like.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    /// The arguments as they were typed.
    pub raw: String,
    /// The words, after quote removal.
    pub words: Vec<String>,
}

impl Arguments {
    /// Words that a shell has split already.
    pub fn from_words(words: Vec<String>) -> Self {
        Self { raw: words.join(" "), words }
    }

    /// What a person typed after the skill's name. An unbalanced quote, as in "it's", leaves
    /// plain splitting at white space.
    pub fn from_raw(raw: &str) -> Self {
        // To shlex `#` starts a comment. Arguments come from a command line, so NUL is free.
        let words = match shlex::split(&raw.replace('#', "\0")) {
            Some(words) => words.iter().map(|word| word.replace('\0', "#")).collect(),
            None => raw.split_whitespace().map(str::to_owned).collect(),
        };
        Self { raw: raw.to_owned(), words }
    }
}

#[cfg(test)]
mod tests {
    use super::Arguments;

    #[test]
    fn honours_quotes_and_nothing_else() {
        assert_eq!(
            Arguments::from_raw(r#""a b" #7 c\ d; $HOME"#).words,
            ["a b", "#7", "c d;", "$HOME"]
        );
        assert_eq!(Arguments::from_raw("it's  fine").words, ["it's", "fine"]);
    }
}
