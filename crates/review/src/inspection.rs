//! Finds all that one skill, plugin or settings file holds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use skillcage_engine::policy::{CommandVerdicts, ValidatorEntry};
use skillcage_engine::skill::{Bundle, BundleEntry, Candidate, InputError, SkillKind, SourceFile};
use skillcage_engine::{BUILT_IN_VALIDATORS, Error, Places, Planner, Skill, read_shared_policy};

use crate::analysis::{
    BadExamples, Code, Scope, Trigger, configured_code, instructions, is_script_name, plugin_files,
};
use crate::checks::{code, files, frontmatter, injections, settings};
use crate::finding::Finding;
use crate::rules;
use crate::targets::{Kind, Targets, ignored_paths, is_foreign_folder};

const NO_PROJECT: &str = "/nonexistent/project";

/// A planner, set up to give the same result on every machine.
pub struct Checker {
    /// With the project's policy and `--policy` alone.
    pub planner: Planner,
    is_review: bool,
}

/// One skill, plugin or settings file.
#[derive(Default)]
pub(crate) struct Inspection {
    pub findings: Vec<Finding>,
    pub code: Vec<Code>,
    pub skill: Option<(Skill, CommandVerdicts)>,
}

impl Checker {
    /// Of `places`, only the project and the cache count.
    pub fn new(places: &Places, policy: Option<&str>) -> Result<Self, Error> {
        let cwd = &places.cwd;
        let places = places.without_user();
        let mut policy = read_shared_policy(&places, policy, cwd)?;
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
        Ok(Self { is_review: false, planner: Planner::new(places, policy) })
    }

    /// What is under review has no say in its own report, so not even the project's policy counts.
    pub fn for_review(places: &Places, policy: Option<&str>) -> Result<Self, Error> {
        Self::new(&Places { project: NO_PROJECT.into(), ..places.clone() }, policy)
            .map(|checker| Self { is_review: true, ..checker })
    }

    /// The project that a path belongs to: this one, another work tree, or else its own folder.
    pub(crate) fn boundary(&self, path: &Path) -> PathBuf {
        let project = &self.planner.places.project;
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
            Kind::Plugin => self.inspect_plugin(path, boundary),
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

    fn inspect_plugin(&self, root: &Path, boundary: &Path) -> Result<Inspection, Error> {
        let mut inspection = self
            .inspect_configuration(&plugin_files(root), &Scope::new(None, Some(root), boundary))?;
        // A review takes the same stock of its whole subject.
        if !self.is_review {
            let ignored = ignored_paths(root);
            let mut bundle =
                Bundle::open(root, |path| is_foreign_folder(path) || ignored.contains(path))?;
            bundle.entries.retain(|(path, _)| !ignored.contains(path));
            inspection.findings.extend(self.check_loose_files(
                &bundle,
                &Targets::in_bundle(&bundle, root),
                boundary,
            )?);
        }
        Ok(inspection)
    }

    /// The findings in those files of a bundle that belong to none of its skills and settings.
    pub(crate) fn check_loose_files(
        &self,
        bundle: &Bundle,
        targets: &Targets,
        boundary: &Path,
    ) -> Result<Vec<Finding>, Error> {
        let is_covered = |path: &Path| {
            targets.skills.contains(path)
                || targets.settings.contains(path)
                || path
                    .ancestors()
                    .skip(1)
                    .any(|dir| targets.skills.contains(&dir.join("SKILL.md")))
        };
        files::check_bundle(bundle, is_covered, boundary, self.planner.validators()?)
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
            let file = Arc::new(SourceFile::read_within(scope.boundary, &real)?.at(path));
            let value: Value =
                if file.text().trim().is_empty() { Value::Null } else { file.json()? };
            findings.extend(
                settings::check(&value, &file)
                    .into_iter()
                    .chain(files::check_text(&file, self.planner.validators()?)?),
            );
            found.extend(configured_code(&value, &file, scope));
        }
        self.with_code(
            Inspection { findings, ..Inspection::default() },
            scope.follow(found, []),
            scope,
            None,
        )
    }

    fn inspect_skill(&self, path: &Path, boundary: &Path) -> Result<Inspection, Error> {
        let (engine, validators) = (&self.planner, self.planner.validators()?);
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

        let commands = self.commands_in(&skill, &file, &scope);
        let code = scope.follow(commands, bundled().filter(|path| is_script_name(path)));
        findings.extend(check_rules(&skill, &file, &code, bundled()));
        // What is refused never reaches the sandbox.
        let is_refused = |code: &&Code| {
            code.command.is_some()
                && plan
                    .lines
                    .iter()
                    .any(|line| line.span.contains(&code.span.start) && !line.decision.is_allowed())
        };
        findings.extend(
            code.iter()
                .filter(|code| !is_refused(code))
                .flat_map(|code| code::check_needs(code, &plan.grants, &engine.places)),
        );

        self.with_code(
            Inspection { findings, code: Vec::new(), skill: Some((skill, plan)) },
            code,
            &scope,
            bundle.as_ref().map(|bundle| bundle.root.as_path()),
        )
    }

    fn commands_in(&self, skill: &Skill, file: &Arc<SourceFile>, scope: &Scope<'_>) -> Vec<Code> {
        let injected = skill
            .injections
            .iter()
            .filter(|one| !one.command.is_empty())
            .map(|one| scope.command(Trigger::Injection, file, one.command.clone()));
        let instructed = instructions(
            skill,
            if self.is_review { BadExamples::Included } else { BadExamples::LeftOut },
        )
        .into_iter()
        .map(|span| scope.command(Trigger::Instruction, file, span));
        let hooks =
            configured_code(&json!({"hooks": skill.frontmatter.fields.get("hooks")}), file, scope);
        injected.chain(instructed).chain(hooks).collect()
    }

    /// Adds the findings in `code`. The validators have seen what is under `scanned` already.
    pub(crate) fn with_code(
        &self,
        mut inspection: Inspection,
        code: Vec<Code>,
        scope: &Scope<'_>,
        scanned: Option<&Path>,
    ) -> Result<Inspection, Error> {
        let mut packages = BTreeSet::new();
        for one in &code {
            let is_news = |finding: &Finding| {
                finding.rule != rules::UNPINNED_PACKAGE.name
                    || packages.insert(finding.message.clone())
            };
            inspection.findings.extend(code::check(one, scope).into_iter().filter(is_news));
            if one.command.is_none() && !scanned.is_some_and(|dir| one.file.path().starts_with(dir))
            {
                inspection
                    .findings
                    .extend(files::check_text(&one.file, self.planner.validators()?)?);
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

/// The findings in `allowed-tools`, given all that the skill runs and says.
fn check_rules(
    skill: &Skill,
    file: &Arc<SourceFile>,
    code: &[Code],
    bundled: impl Iterator<Item = PathBuf>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let programs: BTreeSet<_> = code.iter().flat_map(|code| &code.facts.programs).collect();
    let prose = std::cell::LazyCell::new(|| {
        let pages = bundled.filter(|path| {
            path != file.path() && path.extension().is_some_and(|extension| extension == "md")
        });
        let pages = pages
            .filter_map(|path| SourceFile::read_within(&skill.dir, &path).ok())
            .map(|page| page.text().to_owned());
        [file.text()[skill.body_start..].to_owned(), skill.description()]
            .into_iter()
            .chain(pages)
            .collect::<String>()
            .to_lowercase()
    });
    findings.extend(frontmatter::check(skill, file, |program| {
        programs.contains(&program.to_owned()) || prose.contains(&program.to_lowercase())
    }));
    if let Some(span) = skill.frontmatter.key_span(file, "allowed-tools") {
        let message =
            "in Claude Code, allowed-tools only skips prompts; it does not restrict a skill";
        findings.push(Finding::new(
            rules::NOT_A_RESTRICTION,
            file,
            span,
            message,
            "run skills through skillcage to enforce it",
        ));
    }
    findings
}
