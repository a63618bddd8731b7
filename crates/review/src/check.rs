//! Runs every rule over a set of targets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use skillcage_engine::policy::{Policy, ValidatorEntry};
use skillcage_engine::skill::{Bundle, BundleEntry, Candidate, InputError, SkillKind, SourceFile};
use skillcage_engine::{BUILT_IN_VALIDATORS, Engine, Error, Launcher, Places, Plan, Skill};

use crate::analysis::{
    Code, Scope, Trigger, configured_code, instructions, is_script_name, plugin_files,
};
use crate::checks::{code, files, frontmatter, injections, settings};
use crate::finding::Finding;
use crate::rules;
use crate::targets::{Targets, is_foreign_folder};

/// Nobody's home, so that no personal file has a say.
const NO_HOME: &str = "/nonexistent/home";
const NO_PROJECT: &str = "/nonexistent/project";

/// The engine, set up to give the same result on every machine.
pub struct Checker {
    /// With the project's policy and `--policy` alone.
    pub engine: Engine,
    is_review: bool,
}

/// The result of a check.
#[derive(Debug, Default)]
pub struct Checked {
    /// By file and position.
    pub findings: Vec<Finding>,
    /// How many skills and commands were read.
    pub skills: usize,
    /// How many findings the policy or a baseline accepts.
    pub accepted: usize,
}

/// One skill, plugin or settings file.
#[derive(Default)]
pub(crate) struct Inspection {
    pub findings: Vec<Finding>,
    pub code: Vec<Code>,
    pub skill: Option<(Skill, Plan)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Skill,
    Plugin,
    Settings,
}

impl Checker {
    /// Of `places`, only the project and the cache count.
    pub fn new(launcher: Launcher, places: &Places, policy: Option<&str>) -> Result<Self, Error> {
        let cache = places
            .cache_dir()
            .parent()
            .map(|dir| ("XDG_CACHE_HOME".to_owned(), dir.display().to_string()));
        let policy_file = policy.map(|policy| {
            Some(places.cwd.join(policy))
                .filter(|path| path.exists())
                .map_or(policy.to_owned(), |path| path.display().to_string())
        });
        let places = Places {
            cwd: places.project.clone(),
            home: NO_HOME.into(),
            env: cache.into_iter().collect(),
            managed_root: NO_HOME.into(),
            ..places.clone()
        };
        let mut policy = Policy::for_check(&places, policy_file.as_deref())?;
        // A policy's own validators name their rules `validator/rule`.
        let is_known =
            |name: &str| name.contains('/') || rules::ALL.iter().any(|rule| rule.name == name);
        if let Some(unknown) = policy.suppressions.iter().find(|one| !is_known(&one.rule)) {
            let message = format!(
                "there is no rule `{}`; `skillcage check --list-rules` shows them",
                unknown.rule
            );
            return Err(InputError { location: unknown.source.location.clone(), message }.into());
        }
        for (name, _) in BUILT_IN_VALIDATORS {
            let entry = ValidatorEntry::built_in(name);
            policy.validators.extend(
                (!policy.validators.iter().any(|known| known.code == entry.code)).then_some(entry),
            );
        }
        Ok(Self { is_review: false, engine: Engine::with_policy(launcher, places, policy) })
    }

    /// What is under review has no say in its own report, so not even the project's policy counts.
    pub fn for_review(
        launcher: Launcher,
        places: &Places,
        policy: Option<&str>,
    ) -> Result<Self, Error> {
        Self::new(launcher, &Places { project: NO_PROJECT.into(), ..places.clone() }, policy)
            .map(|checker| Self { is_review: true, ..checker })
    }

    /// `progress` hears how many of how many targets are done.
    pub fn check(
        &self,
        targets: &Targets,
        progress: impl Fn(usize, usize) + Sync,
    ) -> Result<Checked, Error> {
        let work = targets.work();
        let next = AtomicUsize::new(0);
        let worker = || -> Result<Checked, Error> {
            let mut checked = Checked::default();
            let mut has_note = false;
            while let Some((index, (kind, path))) = Some(next.fetch_add(1, Ordering::Relaxed))
                .and_then(|index| Some((index, work.get(index)?)))
            {
                let inspection = self.inspect(*kind, path, &self.boundary(path))?;
                if !targets.callers.contains(*path)
                    || inspection.code.iter().any(|code| targets.scripts.contains(code.file.path()))
                {
                    checked.skills += usize::from(*kind == Kind::Skill);
                    let is_wanted = |finding: &Finding| {
                        finding.rule != rules::NOT_A_RESTRICTION.name
                            || !std::mem::replace(&mut has_note, true)
                    };
                    checked.findings.extend(inspection.findings.into_iter().filter(is_wanted));
                }
                progress(index + 1, work.len());
            }
            Ok(checked)
        };
        if !work.is_empty() {
            self.engine.validators()?;
        }
        let threads =
            std::thread::available_parallelism().map_or(1, usize::from).min(work.len().div_ceil(4));
        let parts: Vec<_> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
            workers
                .into_iter()
                .map(|worker| {
                    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        });
        let mut checked = Checked::default();
        for part in parts {
            let part = part?;
            checked.skills += part.skills;
            checked.findings.extend(part.findings);
        }
        checked.findings.extend(
            targets.links.iter().filter_map(|link| files::check_link(link, &self.boundary(link))),
        );
        checked.findings.extend(crate::checks::lock::check(&self.engine.places)?);
        self.settle(&mut checked);
        Ok(checked)
    }

    /// Sorts the findings, and drops repeats.
    pub(crate) fn tidy(checked: &mut Checked) {
        let findings = &mut checked.findings;
        findings.sort_by(|a, b| {
            (a.file.path(), a.span.start, &a.rule, b.severity, &a.message).cmp(&(
                b.file.path(),
                b.span.start,
                &b.rule,
                a.severity,
                &b.message,
            ))
        });
        findings.dedup_by(|a, b| {
            a.file.path() == b.file.path()
                && a.span == b.span
                && a.rule == b.rule
                && (a.severity != b.severity || a.help == b.help)
        });
        let mut has_note = false;
        findings.retain(|finding| {
            finding.rule != rules::NOT_A_RESTRICTION.name || !std::mem::replace(&mut has_note, true)
        });
    }

    /// Applies the policy's suppressions.
    fn settle(&self, checked: &mut Checked) {
        let today = skillcage_engine::timestamp();
        let (expired, current): (Vec<_>, Vec<_>) =
            self.engine.policy.suppressions.iter().partition(|one| {
                one.expires.as_deref().is_some_and(|day| day < &today[..day.len()])
            });
        for suppression in expired {
            let Ok(file) =
                SourceFile::read(Path::new(&suppression.source.location.file)).map(Arc::new)
            else {
                continue;
            };
            let message = format!(
                "the suppression of `{}` expired on {}",
                suppression.rule,
                suppression.expires.as_deref().unwrap_or_default()
            );
            checked.findings.push(Finding::new(
                rules::EXPIRED_SUPPRESSION,
                &file,
                file.line_span(suppression.source.location.line.unwrap_or(1)),
                message,
                "remove it, or set a new date",
            ));
        }
        Self::tidy(checked);
        let is_accepted = |finding: &mut Finding| {
            current
                .iter()
                .any(|one| one.rule == finding.rule && one.paths.matches(finding.file.path()))
        };
        checked.accepted += checked.findings.extract_if(.., is_accepted).count();
    }

    /// The project that a path belongs to: this one, another work tree, or else its own folder.
    pub(crate) fn boundary(&self, path: &Path) -> PathBuf {
        let project = &self.engine.places.project;
        let marks = [".git", crate::targets::PLUGIN_MANIFEST, ".claude"];
        let around = || {
            marks.iter().find_map(|mark| {
                path.ancestors().find(|dir| dir.join(mark).exists() && dir.parent().is_some())
            })
        };
        if path.starts_with(project) {
            project.clone()
        } else {
            around().or(path.parent()).unwrap_or(path).to_owned()
        }
    }

    pub(crate) fn inspect(
        &self,
        kind: Kind,
        path: &Path,
        boundary: &Path,
    ) -> Result<Inspection, Error> {
        let inspected = match kind {
            Kind::Skill => self.inspect_skill(path, boundary),
            Kind::Plugin => self.inspect_configuration(
                &plugin_files(path),
                &Scope::new(None, Some(path), boundary),
            ),
            Kind::Settings => {
                self.inspect_configuration(&[path.to_owned()], &Scope::new(None, None, boundary))
            }
        };
        match inspected {
            Err(Error::Input(error)) => Ok(Inspection {
                findings: vec![Finding::unreadable(&error)],
                ..Inspection::default()
            }),
            other => other,
        }
    }

    fn inspect_configuration(
        &self,
        paths: &[PathBuf],
        scope: &Scope<'_>,
    ) -> Result<Inspection, Error> {
        let (mut findings, mut found) = (Vec::new(), Vec::new());
        for path in paths {
            // A report would quote from whatever file of this machine the link names.
            let real = path.canonicalize().map_err(|error| InputError::in_file(path, error))?;
            if !real.starts_with(scope.boundary) {
                let links =
                    path.ancestors().filter_map(|link| files::check_link(link, scope.boundary));
                findings.extend(links);
                continue;
            }
            let file = Arc::new(SourceFile::read(path)?);
            let value: Value =
                if file.text().trim().is_empty() { Value::Null } else { file.json()? };
            findings.extend(
                settings::check(&value, &file)
                    .into_iter()
                    .chain(files::check_text(&file, self.engine.validators()?)?),
            );
            found.extend(configured_code(&value, &file, scope));
        }
        self.with_code(
            Inspection { findings, ..Inspection::default() },
            scope.follow(found, []),
            scope,
            Path::new(NO_HOME),
        )
    }

    fn inspect_skill(&self, path: &Path, boundary: &Path) -> Result<Inspection, Error> {
        let (engine, validators) = (&self.engine, self.engine.validators()?);
        let skill = Skill::load(&Candidate::at(path)?, &engine.places)?;
        let (file, scope) = (Arc::new(skill.source.clone()), Scope::of(&skill, boundary));
        let plan = injections::plan(engine, &skill)?;
        let mut findings = injections::check(&skill, &file, &plan);
        findings.extend(
            validators
                .check_skill(&skill)?
                .into_iter()
                .map(|found| Finding::from_validator(found, &file)),
        );

        // A folder with a skill of its own is checked as that skill.
        let skips = |relative: &Path| {
            is_foreign_folder(relative)
                || (relative.file_name().is_some()
                    && skill.dir.join(relative).join("SKILL.md").exists())
        };
        let bundle = (skill.kind == SkillKind::Skill)
            .then(|| Bundle::open(&skill.dir, skips))
            .transpose()?;
        let bundled = || {
            bundle
                .iter()
                .flat_map(|bundle| &bundle.entries)
                .filter(|(_, entry)| matches!(entry, BundleEntry::File { .. }))
                .map(|(path, _)| skill.dir.join(path))
        };
        if let Some(bundle) = &bundle {
            findings.extend(files::check_bundle(
                bundle,
                |other| other == file.path(),
                boundary,
                validators,
            )?);
        }

        let injected = skill
            .injections
            .iter()
            .filter(|one| !one.command.is_empty())
            .map(|one| scope.command(Trigger::Injection, &file, one.command.clone()));
        let instructed = instructions(&skill, !self.is_review)
            .into_iter()
            .map(|span| scope.command(Trigger::Instruction, &file, span));
        let hooks = configured_code(
            &json!({"hooks": skill.frontmatter.fields.get("hooks")}),
            &file,
            &scope,
        );
        let code = scope.follow(
            injected.chain(instructed).chain(hooks).collect(),
            bundled().filter(|path| is_script_name(path)),
        );

        let programs: BTreeSet<_> = code.iter().flat_map(|code| &code.facts.programs).collect();
        let prose = std::cell::LazyCell::new(|| {
            let pages = bundled().filter(|path| {
                path != file.path() && path.extension().is_some_and(|extension| extension == "md")
            });
            let pages = pages
                .filter_map(|path| SourceFile::read(&path).ok())
                .map(|page| page.text().to_owned());
            [file.text()[skill.body_start..].to_owned(), skill.description()]
                .into_iter()
                .chain(pages)
                .collect::<String>()
                .to_lowercase()
        });
        findings.extend(frontmatter::check(&skill, &file, |program| {
            programs.contains(&program.to_owned()) || prose.contains(&program.to_lowercase())
        }));
        if let Some(span) = skill.frontmatter.key_span(&file, "allowed-tools") {
            let message =
                "in Claude Code, allowed-tools only skips prompts; it does not restrict a skill";
            findings.push(Finding::new(
                rules::NOT_A_RESTRICTION,
                &file,
                span,
                message,
                "run skills through skillcage to enforce it",
            ));
        }
        // What is refused never reaches the sandbox.
        let is_refused = |code: &&Code| {
            code.command.is_some()
                && plan.lines.iter().any(|line| {
                    line.span.contains(&code.span.start) && line.decision.approval.is_none()
                })
        };
        findings.extend(
            code.iter()
                .filter(|code| !is_refused(code))
                .flat_map(|code| code::check_needs(code, &plan.grants, &engine.places)),
        );
        let scanned = bundle.map_or(NO_HOME.into(), |bundle| bundle.root);
        self.with_code(
            Inspection { findings, code: Vec::new(), skill: Some((skill, plan)) },
            code,
            &scope,
            &scanned,
        )
    }

    /// Adds the findings in `code`. The validators have seen what is under `scanned` already.
    pub(crate) fn with_code(
        &self,
        mut inspection: Inspection,
        code: Vec<Code>,
        scope: &Scope<'_>,
        scanned: &Path,
    ) -> Result<Inspection, Error> {
        let mut packages = BTreeSet::new();
        for one in &code {
            let is_news = |finding: &Finding| {
                finding.rule != rules::UNPINNED_PACKAGE.name
                    || packages.insert(finding.message.clone())
            };
            inspection.findings.extend(code::check(one, scope).into_iter().filter(is_news));
            if one.command.is_none() && !one.file.path().starts_with(scanned) {
                inspection
                    .findings
                    .extend(files::check_text(&one.file, self.engine.validators()?)?);
            }
            let called = one
                .facts
                .scripts
                .iter()
                .filter(|name| name.is_anchored)
                .map(|name| Path::new(&name.path))
                .filter(|path| path.starts_with(scope.boundary));
            inspection
                .findings
                .extend(called.filter_map(|path| files::check_link(path, scope.boundary)));
        }
        Ok(Inspection { code, ..inspection })
    }
}

impl Targets {
    pub(crate) fn work(&self) -> Vec<(Kind, &Path)> {
        let groups = [
            (Kind::Skill, &self.skills),
            (Kind::Plugin, &self.plugins),
            (Kind::Settings, &self.settings),
        ];
        groups
            .into_iter()
            .flat_map(|(kind, paths)| paths.iter().map(move |path| (kind, path.as_path())))
            .collect()
    }
}
