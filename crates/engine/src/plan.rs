//! Everything that is decided before anything runs.

use std::collections::BTreeMap;

use skillcage_policy::{
    Approval, CallKind, Decision, Grants, Objection, Ruling, RunTimeRules, Source, Switch, Verdict,
};
use skillcage_sandbox::Spec;
use skillcage_shell::{CommandLine, Value};
use skillcage_skill::{Arguments, Placeholder, PlaceholderKind, Skill, SourceFile, Span};

use crate::{Engine, Error, ScriptCall, Severity, Standing, confinement};

/// One injection or script call, with its verdicts.
#[derive(Clone, Debug)]
pub struct PlannedLine {
    /// Its place in [`Plan::text`], with any delimiters.
    pub span: Span,
    /// The verdicts.
    pub decision: Decision,
}

/// The verdicts on a render or script call, and the sandbox that it would get.
#[derive(Debug)]
pub struct Plan {
    /// Injections or a script call.
    pub kind: CallKind,
    /// What the spans lie in: the skill, or the script call.
    pub text: SourceFile,
    /// In order.
    pub lines: Vec<PlannedLine>,
    /// The setting that hides the skill, if one does.
    pub hidden_by: Option<Source>,
    /// What is held against the skill as a whole, with the text that it is found in.
    pub skill_refusal: Option<(SourceFile, Vec<Verdict>)>,
    /// The setting that turns injections into placeholders, if one does.
    pub disabled_by: Option<Source>,
    /// What the policy grants this skill.
    pub grants: Grants,
    /// The commands' environment, but for `HOME` and `TMPDIR`.
    pub env: BTreeMap<String, String>,
    pub(crate) variables: BTreeMap<String, String>,
    /// Whether the skill is approved.
    pub standing: Standing,
    pub(crate) skill_name: String,
    id: String,
    pub(crate) rules: RunTimeRules,
}

impl Plan {
    /// Ties together the audit records of one line.
    pub(crate) fn run_id(&self, index: usize) -> String {
        format!("{}/{index}", self.id)
    }

    /// The approval of every line, or why there is none.
    pub fn approvals(&self) -> Result<Vec<&Approval>, Error> {
        if let Some(setting) = &self.hidden_by {
            return Err(Error::SkillOff(setting.clone()));
        }
        if let Some((text, verdicts)) = &self.skill_refusal {
            return Err(Error::Refused {
                text: Box::new(text.clone()),
                verdicts: verdicts.clone(),
            });
        }
        if self.disabled_by.is_some() && self.kind == CallKind::Injection {
            return Ok(Vec::new());
        }
        self.lines
            .iter()
            .map(|line| line.decision.approval.as_ref())
            .collect::<Option<_>>()
            .ok_or_else(|| {
                let verdicts = self.lines.iter().flat_map(|line| &line.decision.verdicts);
                Error::Refused {
                    text: Box::new(self.text.clone()),
                    verdicts: verdicts
                        .filter(|verdict| verdict.objection().is_some())
                        .cloned()
                        .collect(),
                }
            })
    }
}

/// What a placeholder turns into. `None` leaves it as it is written.
pub(crate) fn value_of(
    kind: PlaceholderKind,
    arguments: &Arguments,
    variables: &BTreeMap<String, String>,
) -> Option<Value> {
    let argument = |word: Option<&String>| Value {
        words: word.cloned().into_iter().collect(),
        text: word.cloned().unwrap_or_default(),
        is_argument: true,
    };
    match kind {
        PlaceholderKind::AllArguments => Some(Value {
            words: arguments.words.clone(),
            text: arguments.raw.clone(),
            is_argument: true,
        }),
        PlaceholderKind::Indexed(index) => {
            arguments.words.get(index).map(|word| argument(Some(word)))
        }
        PlaceholderKind::Named(index) => Some(argument(arguments.words.get(index))),
        PlaceholderKind::Variable(variable) => variables.get(variable.name()).map(Value::fixed),
        PlaceholderKind::Escape => Some(Value::fixed("")),
    }
}

fn command_line(
    text: &str,
    span: &Span,
    placeholders: &[Placeholder],
    arguments: &Arguments,
    variables: &BTreeMap<String, String>,
) -> CommandLine {
    let first = placeholders.partition_point(|placeholder| placeholder.span.start < span.start);
    let mut line = CommandLine::default();
    let mut cursor = span.start;
    for placeholder in
        placeholders[first..].iter().take_while(|placeholder| placeholder.span.end <= span.end)
    {
        let Some(value) = value_of(placeholder.kind, arguments, variables) else { continue };
        line.push_text(&text[cursor..placeholder.span.start], cursor);
        if placeholder.kind != PlaceholderKind::Escape {
            line.push_value(value, placeholder.span.clone());
        }
        cursor = placeholder.span.end;
    }
    line.push_text(&text[cursor..span.end], cursor);
    line
}

impl Engine {
    /// Judges a skill and its injections. Runs nothing.
    pub fn plan_render(&self, skill: &Skill, arguments: &Arguments) -> Result<Plan, Error> {
        self.judge_skill(skill, self.plan_commands(skill, arguments)?)
    }

    /// Judges only the injections, and not the skill as a whole.
    pub fn plan_commands(&self, skill: &Skill, arguments: &Arguments) -> Result<Plan, Error> {
        self.plan(skill, CallKind::Injection, skill.source.clone(), |variables| {
            let injections =
                skill.injections.iter().filter(|injection| !injection.command.is_empty());
            let line = |command| {
                command_line(
                    skill.source.text(),
                    command,
                    &skill.placeholders,
                    arguments,
                    variables,
                )
            };
            injections.map(|injection| (injection.span.clone(), line(&injection.command))).collect()
        })
    }

    /// Judges a skill and a script call. Runs nothing.
    pub fn plan_exec(&self, skill: &Skill, call: &ScriptCall) -> Result<Plan, Error> {
        self.judge_skill(skill, self.plan_call(skill, call)?)
    }

    /// Judges only the script call, and not the skill as a whole.
    pub fn plan_call(&self, skill: &Skill, call: &ScriptCall) -> Result<Plan, Error> {
        let text = SourceFile::new("<command>", &call.to_string());
        let (spelled, whole) = (text.text().to_owned(), 0..text.text().len());
        self.plan(skill, CallKind::ScriptCall, text, |variables| {
            let line = match call {
                ScriptCall::Line(_) => command_line(
                    &spelled,
                    &whole,
                    &Placeholder::variables_in(&spelled),
                    &Arguments::default(),
                    variables,
                ),
                ScriptCall::Words(words) => {
                    let mut line = CommandLine::default();
                    let fill = |word: &String| {
                        variables.iter().fold(word.clone(), |word, (name, value)| {
                            word.replace(&format!("${{{name}}}"), value)
                        })
                    };
                    let words: Vec<_> = words.iter().map(fill).collect();
                    line.push_value(
                        Value {
                            text: ScriptCall::Words(words.clone()).to_string(),
                            words,
                            is_argument: true,
                        },
                        whole.clone(),
                    );
                    line
                }
            };
            vec![(whole, line)]
        })
    }

    /// The sandbox that a plan's commands get.
    pub fn sandbox_for(&self, skill: &Skill, plan: &Plan) -> Spec {
        confinement::spec(self, skill, plan)
    }

    fn judge_skill(&self, skill: &Skill, plan: Plan) -> Result<Plan, Error> {
        let errors = self
            .validators()?
            .check_skill(skill)?
            .into_iter()
            .filter(|finding| finding.severity == Severity::Error);
        let mut objections: Vec<_> = errors
            .map(|finding| Verdict {
                command: format!("the skill {}", skill.name),
                span: finding.span,
                ruling: Ruling::Refused(Objection::Finding {
                    validator: finding.validator,
                    message: finding.message,
                    help: finding.help,
                }),
            })
            .collect();
        if let Some(setting) = self.policy.switched_off(Switch::UnapprovedSkills)
            && !matches!(plan.standing, Standing::Approved { .. })
        {
            let changed = if let Standing::Changed { files, .. } = &plan.standing {
                files.clone()
            } else {
                Vec::new()
            };
            let ruling =
                Ruling::Refused(Objection::Unapproved { setting: setting.clone(), changed });
            objections.push(Verdict {
                command: format!("the skill {}", skill.name),
                span: skill.source.line_span(1),
                ruling,
            });
        }
        Ok(Plan {
            skill_refusal: (!objections.is_empty()).then(|| (skill.source.clone(), objections)),
            ..plan
        })
    }

    fn plan(
        &self,
        skill: &Skill,
        kind: CallKind,
        text: SourceFile,
        lines: impl FnOnce(&BTreeMap<String, String>) -> Vec<(Span, CommandLine)>,
    ) -> Result<Plan, Error> {
        let variables = confinement::variables(self, skill);
        let (standing, pinned) = self.standing(skill)?;
        let mut policy =
            self.policy.for_skill(skill, kind, variables.clone(), &pinned, &self.places)?;
        policy.helper_runner = self.runner_words(&policy.grants);
        let mut env = confinement::environment(&self.places, &policy.grants, &variables);
        env.extend(policy.grants.caches.iter().map(|name| {
            (
                name.clone(),
                confinement::cache_dir(&self.places, skill, &variables)
                    .join(name)
                    .display()
                    .to_string(),
            )
        }));
        let mut lines: Vec<_> = lines(&variables)
            .into_iter()
            .map(|(span, line)| PlannedLine { span, decision: policy.decide(line, &env) })
            .collect();
        let validators = self.validators()?;
        lines.iter_mut().try_for_each(|line: &mut PlannedLine| {
            validators.veto(skill, kind, &mut line.decision)
        })?;
        let approvals =
            lines.iter().filter_map(|line: &PlannedLine| line.decision.approval.as_ref());
        let rules = policy.run_time_rules(approvals, env.get("PATH").map_or("", String::as_str));
        Ok(Plan {
            skill_refusal: None,
            standing,
            skill_name: skill.name.clone(),
            id: confinement::random_id(),
            kind,
            text,
            lines,
            hidden_by: policy.hidden_by().cloned(),
            disabled_by: self.policy.switched_off(Switch::Shell).cloned(),
            rules,
            grants: policy.grants,
            env,
            variables,
        })
    }
}
