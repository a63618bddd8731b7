//! What a command line can do, and the text that bash is given for it.

use crate::command::{Command, Hazard, SyntaxError};
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::line::{CommandLine, HOLE, Value};
use crate::parser::{self, Quoting};
use crate::word::Word;
use crate::{Span, builtins};

/// With its values, a line must fit in the one argument that bash takes it in.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_RUNNABLE_BYTES: usize = 127 << 10;

/// What a line starts with in its environment.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// Variables whose values are known, because the caller keeps the line from changing them.
    pub fixed: BTreeMap<String, String>,
    /// The names of all exported variables.
    pub exported: BTreeSet<String>,
}

/// A parsed command line.
#[derive(Clone, Debug)]
pub struct Script {
    /// What was parsed.
    pub line: CommandLine,
    /// Every command, at any depth, by position.
    pub commands: Vec<Command>,
    /// Where more may run than `commands`.
    pub hazards: Vec<Hazard>,
    /// The words of the simple command that ends the line, whose exit status is the line's.
    pub last_words: Vec<Word>,
    /// The names of the variables that it sets.
    pub assigned: BTreeSet<String>,
    /// Each function that it defines, with the place of its body.
    pub functions: Vec<(String, Span)>,
    /// The words of each loop and array, by the start of the value that stands for them.
    pub word_lists: Vec<(usize, Vec<Word>)>,
    quotings: HashMap<usize, Quoting>,
}

impl Script {
    /// Parses `line`.
    pub fn parse(line: CommandLine, environment: &Environment) -> Result<Self, SyntaxError> {
        if line.text.len() > MAX_LINE_BYTES {
            return Err(SyntaxError {
                span: 0..1,
                message: "the command is longer than the limit of 64 KiB".into(),
            });
        }
        if let Some(at) = line.first_control {
            return Err(SyntaxError {
                span: at..at + 1,
                message: "the command holds a control character".into(),
            });
        }
        if line.values.iter().map(|(_, value)| value.text.len()).sum::<usize>() > MAX_RUNNABLE_BYTES
        {
            return Err(too_long());
        }
        let mut found = parser::parse(&line, &environment.fixed)?;
        builtins::review(&mut found, &environment.exported);
        // Whatever the rules allow, an argument must not be what a hazard runs.
        let could_run = |value: &Value| {
            value.is_argument
                && ["$(", "${", "$[", "`", "<(", ">("].iter().any(|start| {
                    value.text.contains(start)
                        || value.words.iter().any(|word| word.contains(start))
                })
        };
        if let Some(hazard) =
            found.hazards.first().filter(|_| line.values.iter().any(|(_, value)| could_run(value)))
        {
            let message = format!(
                "an argument holds shell syntax, which bash may run through {}",
                hazard.reason
            );
            return Err(SyntaxError { span: hazard.span.clone(), message });
        }
        found.commands.sort_by_key(|command| command.span.start);
        found.word_lists.sort_by_key(|(start, _)| *start);
        let assignments = found.commands.iter().flat_map(|command| &command.assignments);
        let script = Self {
            assigned: assignments.map(|assignment| assignment.name.clone()).collect(),
            line,
            commands: found.commands,
            hazards: found.hazards,
            last_words: found.last_words,
            functions: found.functions,
            word_lists: found.word_lists,
            quotings: found.quotings,
        };
        script.runnable(&[]).map(|_| script)
    }

    /// The text for `bash -c`, with the words at each span of `replacements` replaced.
    ///
    /// Values are set in read-only variables and only referred to, so bash never parses one.
    pub fn runnable(&self, replacements: &[(Span, Vec<String>)]) -> Result<String, SyntaxError> {
        let (mut prelude, mut body) = (String::new(), String::new());
        let replacements: HashMap<_, _> =
            replacements.iter().map(|(span, words)| (span.start, (span.end, words))).collect();
        let mut replaced_until = 0;
        for (at, c) in self.line.text.char_indices() {
            let name = || format!("__skillcage_{at}");
            if at < replaced_until {
                continue;
            } else if let Some(&(end, words)) = replacements.get(&at) {
                replaced_until = end;
                let value = Value { words: words.clone(), text: String::new(), is_argument: false };
                refer(&name(), &value, Quoting::Bare, &mut prelude, &mut body)?;
            } else if c != HOLE {
                body.push(c);
            } else if let (Some(quoting), Ok(index)) =
                (self.quotings.get(&at), self.line.values.binary_search_by_key(&at, |(at, _)| *at))
            {
                refer(&name(), &self.line.values[index].1, *quoting, &mut prelude, &mut body)?;
            }
        }
        if prelude.len() + body.len() > MAX_RUNNABLE_BYTES {
            return Err(too_long());
        }
        Ok(prelude + &body)
    }
}

fn too_long() -> SyntaxError {
    SyntaxError {
        span: 0..1,
        message: "with its arguments the command is longer than the limit of 127 KiB".into(),
    }
}

fn refer(
    name: &str,
    value: &Value,
    quoting: Quoting,
    prelude: &mut String,
    body: &mut String,
) -> Result<(), SyntaxError> {
    // Always quoted: in an array, bash gives even plain-looking words such as `[1]=x` a meaning.
    let quote = |text: &String| match text.contains('\0') {
        true => Err(SyntaxError { span: 0..1, message: "an argument holds a NUL byte".into() }),
        false => Ok(format!("'{}'", text.replace('\'', r"'\''"))),
    };
    let reference = match quoting {
        Quoting::Pasted => {
            body.push_str(&value.text);
            return Ok(());
        }
        Quoting::Bare => {
            let words = value.words.iter().map(quote).collect::<Result<Vec<_>, _>>()?;
            prelude.push_str(&format!("readonly -a {name}=({}); ", words.join(" ")));
            body.push_str(&format!("\"${{{name}[@]}}\""));
            return Ok(());
        }
        Quoting::Double => format!("${{{name}}}"),
        Quoting::Braces => format!("\"${{{name}}}\""),
        Quoting::Single => format!("'\"${{{name}}}\"'"),
        Quoting::AnsiC => format!("'\"${{{name}}}\"$'"),
    };
    prelude.push_str(&format!("readonly {name}={}; ", quote(&value.text)?));
    body.push_str(&reference);
    Ok(())
}
