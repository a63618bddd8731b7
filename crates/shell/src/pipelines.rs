//! The structure of a line that is no more than pipelines of simple commands.

use crate::Span;
use crate::command::Command;
use crate::script::Script;

/// When a pipeline runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// At the start, or after `;` or a line break.
    Always,
    /// After `&&`.
    AfterSuccess,
    /// After `||`.
    AfterFailure,
}

/// Commands joined by `|`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pipeline<'a> {
    /// When it runs.
    pub condition: Condition,
    /// From left to right.
    pub commands: Vec<&'a Command>,
}

impl Script {
    /// The line as pipelines, or else the place of the first thing that is more than that.
    pub fn pipelines(&self) -> Result<Vec<Pipeline<'_>>, Span> {
        let mut pipelines: Vec<Pipeline<'_>> = Vec::new();
        let mut cursor = 0;
        for command in &self.commands {
            let condition = match self
                .operator(cursor..command.span.start)
                .ok_or(command.span.clone())?
                .as_str()
            {
                "" | ";" => Some(Condition::Always),
                "&&" => Some(Condition::AfterSuccess),
                "||" => Some(Condition::AfterFailure),
                "|" => None,
                _ => return Err(cursor..command.span.start),
            };
            pipelines
                .extend(condition.map(|condition| Pipeline { condition, commands: Vec::new() }));
            pipelines.last_mut().ok_or(command.span.clone())?.commands.push(command);
            cursor = command.span.end;
        }
        let rest = cursor..self.line.text.len();
        if matches!(self.operator(rest.clone()).as_deref(), Some("" | ";")) {
            Ok(pipelines)
        } else {
            Err(rest)
        }
    }

    /// Whether the output of the command at `from` reaches the one at `to` through pipes alone.
    pub fn feeds(&self, from: &Span, to: &Span) -> bool {
        let mut end = from.end;
        let later = &self.commands
            [self.commands.partition_point(|command| command.span.start < from.end)..];
        for command in later.iter().take_while(|command| command.span.start <= to.start) {
            match self.operator(end..command.span.start).as_deref() {
                // It lies inside the command before.
                None => {}
                Some("|" | "|&" | "|(" | ")|" | ";}|") if command.span == *to => return true,
                Some("|" | "|&" | "|(" | ")|" | ";}|") => end = command.span.end,
                Some(_) => return false,
            }
        }
        false
    }

    /// The text of the first here-document of the command at `span`. For reading, never for running.
    pub fn here_document(&self, span: &Span) -> Option<String> {
        let after = self.line.text.get(span.start..)?.split_once("<<")?.1;
        let (opening, body) = after.split_once('\n')?;
        let delimiter = opening
            .trim_start_matches(['-', ' '])
            .split([' ', ')', ';', '|'])
            .next()?
            .trim_matches(['"', '\'', '\\']);
        Some(
            body.lines().take_while(|line| line.trim() != delimiter).collect::<Vec<_>>().join("\n"),
        )
    }

    /// The text between two commands, without blanks and comments. `None` if they overlap.
    fn operator(&self, between: Span) -> Option<String> {
        let lines = self
            .line
            .text
            .get(between)?
            .lines()
            .map(|line| line.split('#').next().unwrap_or_default());
        Some(lines.flat_map(str::chars).filter(|c| !c.is_whitespace() && *c != '\\').collect())
    }
}
