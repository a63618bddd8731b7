//! Lines that can run without a shell or any native program.

use std::path::PathBuf;

use skillcage_shell::{Command, Condition, Redirection, Script, Span};

const OPERATORS: &[&str] = &["<", ">", ">>", "2>", "2>>"];

/// What such a line can start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortableProgram {
    /// A WASM helper of the skill.
    Helper(PathBuf),
    /// `echo`, without options.
    Echo,
    /// `true` or `false`.
    Status(u8),
}

/// A command whose words are all known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortableCommand {
    /// What it starts.
    pub program: PortableProgram,
    /// The words after the program's name.
    pub arguments: Vec<String>,
    /// Each operator with its target: `<`, `>`, `>>`, `2>`, `2>>`, or `2>&` with `1`.
    pub redirections: Vec<(String, String)>,
}

/// Commands joined by `|`, and when they run.
pub type PortablePipeline = (Condition, Vec<PortableCommand>);

/// The line, or else the place of the first thing in it that needs more.
pub(crate) fn pipelines(
    script: &Script,
    helper_of: impl Fn(&Command) -> Option<PathBuf>,
) -> Result<Vec<PortablePipeline>, Span> {
    let redirection = |Redirection { operator, target }: &Redirection| {
        let is_known =
            OPERATORS.contains(&operator.as_str()) || (operator == "2>&" && target.is("1"));
        Some((operator.clone(), target.literal().filter(|_| is_known)?.to_owned()))
    };
    let portable = |command: &Command| {
        let (name, rest) =
            command.words.split_first().filter(|_| command.assignments.is_empty())?;
        let arguments: Vec<_> =
            rest.iter().map(|word| word.literal().map(str::to_owned)).collect::<Option<_>>()?;
        let program = match name.literal() {
            Some("true") => PortableProgram::Status(0),
            Some("false") => PortableProgram::Status(1),
            Some("echo")
                if !arguments.first().is_some_and(|first| {
                    matches!(first.as_str(), "-n" | "-e" | "-E" | "-ne" | "-en")
                }) =>
            {
                PortableProgram::Echo
            }
            _ => PortableProgram::Helper(helper_of(command)?),
        };
        Some(PortableCommand {
            program,
            arguments,
            redirections: command.redirections.iter().map(redirection).collect::<Option<_>>()?,
        })
    };
    let commands = |commands: &[&Command]| {
        commands
            .iter()
            .map(|command| portable(command).ok_or(command.span.clone()))
            .collect::<Result<_, _>>()
    };
    script
        .pipelines()?
        .iter()
        .map(|pipeline| Ok((pipeline.condition, commands(&pipeline.commands)?)))
        .collect()
}
