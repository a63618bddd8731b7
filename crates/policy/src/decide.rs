//! The verdict on each command of a line.

use std::collections::{BTreeMap, BTreeSet};

use skillcage_shell::programs::{Launch, exit_one_is_an_answer, launches};
use skillcage_shell::{Command, CommandLine, Environment, Piece, Script, Span, Word, is_builtin};
use skillcage_skill::{Origin, Places, Skill, ToolEntry};

use crate::broad::{MAX_WRAPPERS, forms};
use crate::bundled::BundledScript;
use crate::coverage::{Coverage, Setting, Uncovered};
use crate::grants::Grants;
use crate::guard::RunTimeRules;
use crate::layers::{Policy, PolicyError, Switch};
use crate::pattern::Part;
use crate::pinned::PinnedGrants;
use crate::portable;
use crate::rule::{CommandRule, Layer, Rule, Source, ToolRule, open_interpreter};
use crate::settings::Visibility;
use crate::suggest::rule_for;
use crate::verdict::{Approval, Basis, Decision, Objection, Ruling, Verdict};

/// How a skill comes to run a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CallKind {
    /// It is written in the skill, and runs when the skill loads.
    Injection,
    /// The agent runs it on the skill's behalf.
    ScriptCall,
}

/// A [`Policy`] together with one skill's own rules.
#[derive(Debug)]
pub struct SkillPolicy<'a> {
    /// The policy's, less what the skill gives up.
    pub grants: Grants,
    /// The words that go before a WASM helper in a line that bash runs.
    pub helper_runner: Vec<String>,
    policy: &'a Policy,
    skill: &'a Skill,
    places: &'a Places,
    kind: CallKind,
    variables: BTreeMap<String, String>,
    allowed: Coverage,
    /// Rules that would count but for a setting.
    ignored: Vec<(Source, Coverage)>,
    deny: Vec<CommandRule>,
}

impl Policy {
    /// Adds a skill's rules, and the grants of its approvals.
    /// `variables` holds the values of its `${CLAUDE_…}` placeholders.
    pub fn for_skill<'a>(
        &'a self,
        skill: &'a Skill,
        kind: CallKind,
        variables: BTreeMap<String, String>,
        pinned: &[(&Source, &PinnedGrants)],
        places: &'a Places,
    ) -> Result<SkillPolicy<'a>, PolicyError> {
        let rule = |entry: &ToolEntry| Rule {
            text: entry.text.clone(),
            source: Source {
                layer: Layer::Skill,
                location: skill.source.location(entry.span.start),
            },
        };
        let granted = |entry: &ToolEntry| {
            CommandRule::new(
                rule(entry),
                ToolRule::parse(&entry.text)?.granted_commands()?,
                &variables,
            )
            .ok()
        };
        let frontmatter = &skill.frontmatter;
        let mut rules: Vec<_> = frontmatter
            .allowed_tools
            .iter()
            .flatten()
            .filter_map(granted)
            .chain(self.allow.iter().map(|rule| rule.with_variables(&variables)))
            .collect();
        let mut bundled_scripts = kind == CallKind::ScriptCall
            && (frontmatter.allowed_tools.is_none() || self.covers_all_bundled_scripts)
            && frontmatter.problem.is_none();
        bundled_scripts &= self.switched_off(Switch::BundledScripts).is_none();

        let mut ignored =
            Vec::from_iter(self.switched_off(Switch::UnmanagedRules).map(|setting| {
                let is_managed_skill = skill.origin == Origin::Managed;
                let is_managed = |rule: &CommandRule| {
                    rule.rule.source.layer == Layer::Managed
                        || (rule.rule.source.layer == Layer::Skill && is_managed_skill)
                };
                let ignored = Coverage {
                    rules: rules.extract_if(.., |rule| !is_managed(rule)).collect(),
                    read_only: true,
                    bundled_scripts,
                };
                bundled_scripts &= is_managed_skill;
                (setting.clone(), ignored)
            }));
        if let Some(setting) = self.switched_off(Switch::BroadRules) {
            let is_broad = |rule: &mut CommandRule| {
                let has_open_program = rule
                    .pattern
                    .words
                    .first()
                    .is_none_or(|first| first.first() == Some(&Part::Star));
                has_open_program || open_interpreter(&rule.pattern.spelled).is_some()
            };
            ignored.push((
                setting.clone(),
                Coverage {
                    rules: rules.extract_if(.., is_broad).collect(),
                    read_only: true,
                    bundled_scripts,
                },
            ));
        }

        let mut grants = self.grants.clone();
        pinned.iter().try_for_each(|(lock, pinned)| {
            self.requests.add_pinned(lock, pinned, &mut grants, places)
        })?;
        let mut deny: Vec<_> =
            self.deny.iter().map(|rule| rule.with_variables(&variables)).collect();
        for entry in &frontmatter.disallowed_tools {
            // A skill that injects commands and gives up all of Bash means the agent's calls.
            let commands =
                grants.restrict_tool(&rule(entry), &places.project, places, &variables)?;
            deny.extend(
                commands.filter(|rule| kind == CallKind::ScriptCall || !rule.pattern.is_blanket()),
            );
        }
        let allowed = Coverage { rules, read_only: true, bundled_scripts };
        Ok(SkillPolicy {
            helper_runner: Vec::new(),
            grants,
            policy: self,
            skill,
            places,
            kind,
            variables,
            allowed,
            ignored,
            deny,
        })
    }
}

impl SkillPolicy<'_> {
    /// The setting that forbids invoking this skill, if one does.
    pub fn hidden_by(&self) -> Option<&Source> {
        self.policy
            .visibility(self.skill)
            .filter(|(visibility, _)| *visibility == Visibility::Off)
            .map(|(_, source)| source)
    }

    /// What the sandbox checks as the programs of these lines start. `path` is their `PATH`.
    pub fn run_time_rules<'b>(
        &self,
        mut approvals: impl Iterator<Item = &'b Approval>,
        path: &str,
    ) -> RunTimeRules {
        // Ask rules are about what a line says, so they follow it into the run only if it leaves that open.
        let asked = if approvals.any(|approval| approval.is_open) {
            self.policy.ask.as_slice()
        } else {
            &[]
        };
        RunTimeRules::new(
            [&self.deny, asked].concat(),
            &self.policy.program_lists,
            path,
            self.grants.hosts.clone(),
        )
    }

    /// Judges a line. `env` is what the sandbox will export.
    pub fn decide(&self, line: CommandLine, env: &BTreeMap<String, String>) -> Decision {
        let whole = line.span();
        let command = line.spelled(&whole);
        let refuse = |span: Span, objection| {
            let verdicts = vec![Verdict {
                command: command.clone(),
                span: line.origin(&span),
                ruling: Ruling::Refused(objection),
            }];
            Decision {
                command: command.clone(),
                verdicts,
                forms: Vec::new(),
                runs_bundled_script: false,
                approval: None,
            }
        };
        if let Some(setting) = self.hidden_by().or(self.policy.switched_off(Switch::Shell)) {
            return refuse(whole, Objection::SwitchedOff { setting: setting.clone() });
        }
        if let Some(objection) = self.restriction(|rule| rule.pattern.restricts_line(&command)) {
            return refuse(whole, objection);
        }
        let environment =
            Environment { fixed: self.variables.clone(), exported: env.keys().cloned().collect() };
        let script = match Script::parse(line.clone(), &environment) {
            Ok(script) => script,
            Err(error) => return refuse(error.span, Objection::Syntax { message: error.message }),
        };
        let scripts: Vec<_> = script
            .commands
            .iter()
            .filter_map(|command| Some((command, self.bundled_script(command)?)))
            .collect();
        let replacements: Vec<_> = scripts
            .iter()
            .filter_map(|(command, (word, found))| {
                replacement(command, word, found.launcher(&self.helper_runner))
            })
            .collect();
        let shell_text = match script.runnable(&replacements) {
            Ok(text) => text,
            Err(error) => return refuse(error.span, Objection::Syntax { message: error.message }),
        };
        let mut verdicts = self.verdicts(&script, &environment);
        let helper_of = |command: &Command| {
            self.find_script(&command.words)
                .filter(BundledScript::is_helper)
                .map(|found| found.path)
        };
        let portable = portable::pipelines(&script, helper_of);
        if let (Err(span), Some(setting)) = (&portable, self.policy.switched_off(Switch::Native)) {
            let ruling = Ruling::Refused(Objection::Native { setting: setting.clone() });
            verdicts.retain(|verdict| verdict.span != line.origin(span));
            verdicts.push(Verdict { command: line.spelled(span), span: line.origin(span), ruling });
        }
        let approval =
            verdicts.iter().all(|verdict| verdict.objection().is_none()).then(|| Approval {
                shell_text,
                exit_one_is_an_answer: exit_one_is_an_answer(&script.last_words),
                home_paths: home_paths(&script),
                helpers: scripts
                    .iter()
                    .filter(|(_, (_, found))| found.is_helper())
                    .map(|(_, (_, found))| found.path.clone())
                    .collect(),
                portable: portable.ok(),
                is_open: !script.hazards.is_empty()
                    || script
                        .commands
                        .iter()
                        .flat_map(|command| &command.words)
                        .any(|word| word.literal().is_none()),
            });
        let forms =
            if self.policy.validators.is_empty() { Vec::new() } else { plain_forms(&script) };
        Decision { command, verdicts, forms, runs_bundled_script: !scripts.is_empty(), approval }
    }

    fn verdicts(&self, script: &Script, environment: &Environment) -> Vec<Verdict> {
        let line = &script.line;
        let setting =
            Setting { skill: self.skill, kind: self.kind, line, places: self.places, environment };
        let verdict = |span: &Span, ruling: Result<Basis, Objection>| Verdict {
            command: line.spelled(span),
            span: line.origin(span),
            ruling: ruling.map_or_else(Ruling::Refused, Ruling::Allowed),
        };
        let whole_line = self.allowed.covers_text(line, &line.span());
        let binding = self
            .policy
            .ceilings
            .iter()
            .filter(|(_, ceiling)| ceiling.covers_text(line, &line.span()).is_none());
        let binding: Vec<_> = binding.collect();
        let judge = |command: &Command| {
            self.check_restrictions(command)?;
            let basis = self.allowed.covers(command, &setting).or_else(|needs| {
                whole_line.clone().ok_or_else(|| self.uncovered(command, &setting, &needs))
            })?;
            match binding.iter().find(|(_, ceiling)| ceiling.covers(command, &setting).is_err()) {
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

    fn uncovered(&self, command: &Command, setting: &Setting<'_>, needs: &Uncovered) -> Objection {
        match self.ignored.iter().find(|(_, ignored)| ignored.covers(command, setting).is_ok()) {
            Some((setting, _)) => Objection::RulesIgnored { setting: setting.clone() },
            None => Objection::NoRule { needs: rule_for(command, needs, setting) },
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
                forms.extend((!command.assignments.is_empty()).then(|| Vec::clone(&assigned)))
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
        let asked = || self.policy.ask.iter().find(|rule| matches(rule));
        denied.or_else(|| asked().map(|rule| Objection::Ask { rule: rule.rule.clone() }))
    }

    fn find_script(&self, words: &[Word]) -> Option<BundledScript> {
        BundledScript::find(words, self.skill, self.places, self.kind == CallKind::ScriptCall)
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

fn home_paths(script: &Script) -> Vec<String> {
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
        [Piece::Home, Piece::Text(path)] => Some(path.trim_matches('/').to_owned()),
        [Piece::Home, Piece::Text(path), ..] => {
            Some(path.rsplit_once('/')?.0.trim_matches('/').to_owned())
        }
        _ => None,
    };
    words.filter_map(path).filter(|path| !path.is_empty()).collect()
}
