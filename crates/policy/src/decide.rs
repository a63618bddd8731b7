//! The verdict on each command of a line.

use std::collections::BTreeSet;

use skillcage_shell::programs::{Launch, exit_one_is_an_answer, launches};
use skillcage_shell::{Command, CommandLine, Environment, Piece, Script, Span, Word, is_builtin};

use crate::broad::{MAX_WRAPPERS, forms};
use crate::bundled::{BundledScript, Paths};
use crate::coverage::{LineContext, Uncovered};
use crate::permit::PermittedLine;
use crate::policy::Switch;
use crate::portable;
use crate::rule::CommandRule;
use crate::subject::CallKind;
use crate::subject_rules::SubjectRules;
use crate::suggest::rule_for;
use crate::verdict::{Basis, CommandVerdict, LineVerdict, Objection, Verdict};

/// A line's verdicts, before the validators have had their say.
pub(crate) struct Judged {
    pub verdict: LineVerdict,
    /// Each command in each of its plainest forms, with `*` for what is unknown.
    pub forms: Vec<(Span, Vec<String>)>,
    /// How the line would run. Missing if it cannot be parsed.
    pub runnable: Option<PermittedLine>,
}

impl SubjectRules<'_> {
    /// `helper_runner` is the words that go before a WASM helper.
    pub(crate) fn judge(
        &self,
        line: &CommandLine,
        environment: &Environment,
        helper_runner: &[String],
    ) -> Judged {
        let command = line.spelled(&line.span());
        self.judge_parsed(line, environment, helper_runner).unwrap_or_else(|(span, objection)| {
            let refusal = CommandVerdict {
                command: command.clone(),
                span: line.origin(&span),
                ruling: Verdict::Refused(objection),
            };
            let verdict =
                LineVerdict { command, verdicts: vec![refusal], runs_bundled_script: false };
            Judged { verdict, forms: Vec::new(), runnable: None }
        })
    }

    /// Fails with what is held against the line as a whole.
    fn judge_parsed(
        &self,
        line: &CommandLine,
        environment: &Environment,
        helper_runner: &[String],
    ) -> Result<Judged, (Span, Objection)> {
        let command = line.spelled(&line.span());
        if let Some(setting) = self.hidden_by().or(self.policy.switched_off(Switch::Shell)) {
            return Err((line.span(), Objection::SwitchedOff { setting: setting.clone() }));
        } else if let Some(objection) =
            self.restriction(|rule| rule.pattern.restricts_line(&command))
        {
            return Err((line.span(), objection));
        }
        let script = Script::parse(line.clone(), environment)
            .map_err(|error| (error.span, Objection::Syntax { message: error.message }))?;
        let scripts: Vec<_> = script
            .commands
            .iter()
            .filter_map(|command| Some((command, self.bundled_script(command)?)))
            .collect();
        let replacements: Vec<_> = scripts
            .iter()
            .filter_map(|(command, (word, found))| {
                replacement(command, word, found.launcher(helper_runner))
            })
            .collect();
        let shell_text = script
            .runnable(&replacements)
            .map_err(|error| (error.span, Objection::Syntax { message: error.message }))?;

        let mut verdicts = self.verdicts(&script, environment);
        let helper_of = |command: &Command| {
            self.find_script(&command.words)
                .filter(BundledScript::is_helper)
                .map(|found| found.path)
        };
        let portable = portable::pipelines(&script, helper_of);
        if let (Err(span), Some(setting)) = (&portable, self.policy.switched_off(Switch::Native)) {
            let ruling = Verdict::Refused(Objection::Native { setting: setting.clone() });
            verdicts.retain(|verdict| verdict.span != line.origin(span));
            verdicts.push(CommandVerdict {
                command: line.spelled(span),
                span: line.origin(span),
                ruling,
            });
        }
        let helpers = scripts.iter().map(|(_, (_, found))| found).filter(|found| found.is_helper());
        let mut words = script.commands.iter().flat_map(|command| &command.words);
        let only_reads = script.hazards.is_empty()
            && script.commands.iter().all(|command| {
                command.assignments.is_empty()
                    && !command.writes_file
                    && !command.calls_function
                    && skillcage_shell::programs::is_read_only(&command.words)
            });
        let runnable = PermittedLine {
            shell_text,
            exit_one_is_an_answer: exit_one_is_an_answer(&script.last_words),
            named_paths: named_paths(&script),
            scripts: scripts.iter().map(|(_, (_, found))| found.path.clone()).collect(),
            helpers: helpers.map(|found| found.path.clone()).collect(),
            portable: portable.ok(),
            only_reads,
            is_open: !script.hazards.is_empty() || words.any(|word| word.literal().is_none()),
        };
        Ok(Judged {
            verdict: LineVerdict { command, verdicts, runs_bundled_script: !scripts.is_empty() },
            forms: if self.policy.validators.is_empty() {
                Vec::new()
            } else {
                plain_forms(&script)
            },
            runnable: Some(runnable),
        })
    }

    fn script_paths(&self) -> Paths {
        if self.subject.kind() == CallKind::Injection { Paths::Absolute } else { Paths::Any }
    }

    fn verdicts(&self, script: &Script, environment: &Environment) -> Vec<CommandVerdict> {
        let line = &script.line;
        let context = LineContext {
            owner: self.subject.owner,
            paths: self.script_paths(),
            line,
            machine: self.machine,
            environment,
        };
        let verdict = |span: &Span, ruling: Result<Basis, Objection>| CommandVerdict {
            command: line.spelled(span),
            span: line.origin(span),
            ruling: ruling.map_or_else(Verdict::Refused, Verdict::Allowed),
        };
        let whole_line = self.allowed.covers_text(line, &line.span());
        let binding = self
            .policy
            .command_ceilings
            .iter()
            .filter(|(_, ceiling)| ceiling.covers_text(line, &line.span()).is_none());
        let binding: Vec<_> = binding.collect();
        let judge = |command: &Command| {
            self.check_restrictions(command)?;
            let basis = self.allowed.covers(command, &context).or_else(|needs| {
                whole_line.clone().ok_or_else(|| self.uncovered(command, &context, &needs))
            })?;
            match binding.iter().find(|(_, ceiling)| ceiling.covers(command, &context).is_err()) {
                Some((ceiling, _)) => Err(Objection::AboveCeiling { ceiling: ceiling.clone() }),
                None => Ok(basis),
            }
        };
        let mut verdicts: Vec<_> =
            script.commands.iter().map(|command| verdict(&command.span, judge(command))).collect();
        for hazard in &script.hazards {
            let objection = match binding.first() {
                _ if whole_line.is_none() => Objection::Hazard { construct: hazard.reason.into() },
                Some((ceiling, _)) => Objection::AboveCeiling { ceiling: ceiling.clone() },
                None => continue,
            };
            verdicts.push(verdict(&hazard.span, Err(objection)));
        }
        // `read x` is listed as a command and as an assignment. One verdict, the worse, will do.
        verdicts.sort_by_key(|verdict| {
            (verdict.span.start, std::cmp::Reverse(verdict.span.end), verdict.objection().is_none())
        });
        verdicts.dedup_by_key(|verdict| verdict.span.clone());
        verdicts
    }

    fn uncovered(
        &self,
        command: &Command,
        context: &LineContext<'_>,
        needs: &Uncovered,
    ) -> Objection {
        let needs = rule_for(command, needs, context);
        match self.ignored.iter().find(|(_, ignored)| ignored.covers(command, context).is_ok()) {
            Some((setting, _)) => Objection::RulesIgnored { setting: setting.clone(), needs },
            None => Objection::NoRule { needs },
        }
    }

    fn check_restrictions(&self, command: &Command) -> Result<(), Objection> {
        if !self.deny.is_empty() || !self.policy.ask.is_empty() {
            let mut forms = forms(&command.words);
            let assigned = command
                .assignments
                .iter()
                .map(|assignment| assignment.as_word())
                .chain(command.words.iter().cloned())
                .collect();
            forms.iter_mut().for_each(|forms| {
                if !command.assignments.is_empty() {
                    forms.push(Vec::clone(&assigned));
                }
            });
            let matches = |rule: &CommandRule| {
                forms
                    .as_ref()
                    .is_none_or(|forms| forms.iter().any(|form| rule.pattern.restricts(form)))
            };
            self.restriction(matches).map_or(Ok(()), Err)?;
        }
        let program = command.words.first().and_then(Word::literal);
        let program = program
            .filter(|name| !name.contains('/') && !is_builtin(name) && !command.calls_function);
        let omits = |list: &Vec<String>| {
            program.is_some_and(|name| {
                !list.iter().any(|listed| listed == name || listed.contains('/'))
            })
        };
        match self.policy.program_lists.iter().find(|(_, list)| omits(list)) {
            Some((list, _)) => Err(Objection::UnlistedProgram { list: list.clone() }),
            None => Ok(()),
        }
    }

    fn restriction(&self, matches: impl Fn(&CommandRule) -> bool) -> Option<Objection> {
        let denied = self
            .deny
            .iter()
            .find(|rule| matches(rule))
            .map(|rule| Objection::Denied { rule: rule.rule.clone() });
        let asked = || {
            self.policy.ask.iter().find(|rule| self.subject.has_nobody_to_ask() && matches(rule))
        };
        denied.or_else(|| asked().map(|rule| Objection::Ask { rule: rule.rule.clone() }))
    }

    fn find_script(&self, words: &[Word]) -> Option<BundledScript> {
        BundledScript::find(words, self.subject.owner, self.machine, self.script_paths())
    }

    /// The bundled script that a command runs, within any wrappers, and the word that names it.
    fn bundled_script(&self, command: &Command) -> Option<(Word, BundledScript)> {
        let mut words = command.words.clone();
        for _ in 0..MAX_WRAPPERS {
            let Some(Launch::Wrapped(inner)) = launches(&words).pop() else { break };
            words = inner;
        }
        self.find_script(&words).map(|script| (words.swap_remove(script.index), script))
    }
}

/// Where the line names a bundled script, what runs is the file that was judged.
fn replacement(
    command: &Command,
    named: &Word,
    launcher: Vec<String>,
) -> Option<(Span, Vec<String>)> {
    if matches!(launcher.as_slice(), [path] if named.is(path)) {
        return None;
    }
    // A placeholder or braces can make several words of one stretch of text.
    let mut launcher = Some(launcher);
    let mut replaced = Vec::new();
    for word in command.words.iter().filter(|word| word.span == named.span) {
        match launcher.take_if(|_| word == named) {
            Some(launcher) => replaced.extend(launcher),
            None => replaced.push(word.literal()?.to_owned()),
        }
    }
    Some((named.span.clone(), replaced))
}

fn plain_forms(script: &Script) -> Vec<(Span, Vec<String>)> {
    let of_command = |command: &Command| {
        let forms = forms(&command.words).unwrap_or_else(|| vec![command.words.clone()]);
        let spelled: BTreeSet<Vec<String>> =
            forms.iter().map(|form| form.iter().map(Word::to_string).collect()).collect();
        let span = script.line.origin(&command.span);
        spelled
            .into_iter()
            .filter(|words| !words.is_empty())
            .map(move |words| (span.clone(), words))
    };
    script.commands.iter().flat_map(of_command).collect()
}

/// The words that may spell out a path, with `~` for the home.
fn named_paths(script: &Script) -> Vec<String> {
    let readers = script.commands.iter().filter(|command| {
        !command.words.first().is_some_and(|program| {
            program.is("echo") || program.is("printf") || program.is("mkdir")
        })
    });
    let words = readers.flat_map(|command| {
        command
            .words
            .iter()
            .chain(
                command
                    .redirections
                    .iter()
                    .filter(|one| one.operator == "<")
                    .map(|one| &one.target),
            )
            .chain(command.assignments.iter().map(|assignment| &assignment.value))
    });
    let path = |word: &Word| match word.pieces.as_slice() {
        [Piece::Home, Piece::Text(rest)] => Some(format!("~{}", rest.trim_end_matches('/'))),
        [Piece::Home, Piece::Text(rest), ..] => Some(format!("~{}", rest.rsplit_once('/')?.0)),
        [Piece::Home] => Some("~".into()),
        [Piece::Text(text)] if !text.starts_with('-') => Some(text.clone()),
        _ => None,
    };
    words.filter_map(path).collect()
}
