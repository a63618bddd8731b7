//! Finds all that one skill, plugin, marketplace or settings file holds.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use skillcage_engine::policy::ValidatorCode;
use skillcage_engine::skill::{Bundle, Candidate, InputError, Plugin, SkillKind, SourceFile};
use skillcage_engine::{Error, Owner, Skill};

use crate::analysis::{Code, Form, Scope, configured_code, is_script_name, plugin_files};
use crate::checker::Checker;
use crate::checks::{code, dangers, files, frontmatter, injections, policy, settings};
use crate::finding::Finding;
use crate::inspected::Inspection;
use crate::marketplace::Marketplace;
use crate::targets::{PLUGIN_MANIFEST, TargetKind, Targets, ignored_paths, is_foreign_folder};
use crate::unused::{is_for_people, is_named_in};
use crate::{Trigger, rules};

impl Checker {
    pub(crate) fn inspect(
        &self,
        kind: TargetKind,
        path: &Path,
        boundary: &Path,
    ) -> Result<Vec<Inspection>, Error> {
        let inspected = match kind {
            TargetKind::Skill => self.inspect_skill(path, boundary).map(|one| vec![one]),
            TargetKind::Agent => self.inspect_agent(path, boundary).map(|one| vec![one]),
            TargetKind::Plugin => self.inspect_plugin(path, boundary),
            TargetKind::Marketplace => self.inspect_marketplace(path, boundary),
            TargetKind::Settings => self
                .inspect_configuration(
                    &[path.to_owned()],
                    Vec::new(),
                    &self.scope(Scope::new(None, None, boundary)),
                )
                .map(|one| vec![one]),
        };
        match inspected {
            Err(Error::Input(error)) => Ok(vec![Inspection {
                findings: vec![Finding::unreadable(&error)],
                ..Inspection::default()
            }]),
            other => other,
        }
    }

    fn scope<'a>(&self, scope: Scope<'a>) -> Scope<'a> {
        let policy = &self.planner.policy;
        let has_own_validator =
            policy.validators.iter().any(|entry| !matches!(entry.code, ValidatorCode::BuiltIn(_)));
        Scope { lists_commands: policy.denies_commands() || has_own_validator, ..scope }
    }

    fn inspect_plugin(&self, root: &Path, boundary: &Path) -> Result<Vec<Inspection>, Error> {
        let scope = self.scope(Scope::new(None, Some(root), boundary));
        let mut inspection =
            self.inspect_configuration(&plugin_files(root, &Value::Null), Vec::new(), &scope)?;
        // A review takes the same stock of its whole subject.
        if self.is_review {
            return Ok(vec![inspection]);
        }
        let ignored = ignored_paths(root);
        let mut bundle =
            Bundle::open(root, |path| is_foreign_folder(path) || ignored.contains(path))?;
        bundle.entries.retain(|(path, _)| !ignored.contains(path));
        let loose = self.inspect_loose_files(
            &bundle,
            &Targets::in_bundle(&bundle, root),
            std::slice::from_ref(&inspection),
            boundary,
        )?;
        if let Some(plugin) = Plugin::at(root)? {
            let manifest = Arc::new(SourceFile::read_within(root, &root.join(PLUGIN_MANIFEST))?);
            // Each skill of a plugin can have an approval of its own.
            let starts = !inspection.code.is_empty();
            inspection.findings.extend(
                policy::check_approval(Owner::Plugin(&plugin), &manifest, &self.planner)?
                    .filter(|_| starts),
            );
        }
        Ok(vec![inspection, loose])
    }

    fn inspect_marketplace(&self, path: &Path, boundary: &Path) -> Result<Vec<Inspection>, Error> {
        let marketplace = Marketplace::read(path, boundary)?;
        let mut inspections = vec![Inspection {
            findings: self.check_text(&marketplace.root, &marketplace.file)?,
            ..Inspection::default()
        }];
        for listing in &marketplace.listings {
            let root = listing.folder.as_deref();
            let scope = self.scope(Scope::new(None, root.or(Some(&marketplace.root)), boundary));
            // With a manifest of its own, a plugin's usual files are read as that plugin's.
            let own = root
                .filter(|root| root.join(PLUGIN_MANIFEST).exists())
                .map(|root| plugin_files(root, &Value::Null))
                .unwrap_or_default();
            let mut files =
                root.map(|root| plugin_files(root, &listing.declared)).unwrap_or_default();
            files.retain(|file| !own.contains(file));
            let inspection = self.inspect_configuration(
                &files,
                configured_code(&listing.declared, &marketplace.file, &scope),
                &scope,
            )?;
            inspections
                .push(Inspection { plugin: Some(listing.key(&marketplace.root)), ..inspection });
        }
        Ok(inspections)
    }

    /// Inspects the files of a bundle that belong to none of its skills, and that none of `others` has reached.
    pub(crate) fn inspect_loose_files(
        &self,
        bundle: &Bundle,
        targets: &Targets,
        others: &[Inspection],
        boundary: &Path,
    ) -> Result<Inspection, Error> {
        let reached: HashSet<_> =
            others.iter().flat_map(|other| &other.code).map(|code| code.file.path()).collect();
        let is_loose = |path: &Path| {
            !reached.contains(path)
                && ![&targets.skills, &targets.settings, &targets.agents, &targets.marketplaces]
                    .iter()
                    .any(|known| known.contains(path))
                && !path
                    .ancestors()
                    .skip(1)
                    .any(|dir| targets.skills.contains(&dir.join("SKILL.md")))
        };
        let (texts, findings) = files::read_bundle(bundle, is_loose, boundary);
        let scope = self.scope(Scope::new(None, Some(&bundle.root), boundary));
        let mut inspection =
            self.with_code(findings, scope.follow(Vec::new(), &texts), &scope, &texts)?;
        inspection.lower_samples(&bundle.root);
        let used: HashSet<_> =
            others.iter().flat_map(|other| &other.code).map(|code| code.file.text()).collect();
        let used: Vec<_> = used.into_iter().collect();
        let installs: HashSet<_> = inspection
            .code
            .iter()
            .filter(|code| code.trigger == Trigger::Install)
            .map(|code| code.file.path().to_owned())
            .collect();
        let is_used = |path: &Path| {
            let plugin = targets.plugins.iter().rfind(|root| path.starts_with(root));
            // A plugin's `bin` is on the path, and its packages are installed with it.
            let is_loaded = plugin
                .is_some_and(|root| path.starts_with(root.join("bin")) || installs.contains(path));
            let is_pointed_to = plugin.is_some() || is_script_name(path);
            is_loaded || (is_pointed_to && !is_for_people(path) && is_named_in(path, &used))
        };
        inspection.set_aside(|path| !is_used(path));
        Ok(inspection)
    }

    fn inspect_configuration(
        &self,
        paths: &[PathBuf],
        mut found: Vec<Code>,
        scope: &Scope<'_>,
    ) -> Result<Inspection, Error> {
        let (mut findings, mut texts) = (Vec::new(), Vec::new());
        for path in paths {
            // A report would quote from whatever file of this machine the link names.
            let real = path.canonicalize().map_err(|error| InputError::in_file(path, error))?;
            if !real.starts_with(scope.boundary) {
                findings.extend(
                    path.ancestors().filter_map(|link| files::check_link(link, scope.boundary)),
                );
                continue;
            }
            let file = Arc::new(SourceFile::read_within(scope.boundary, &real)?.at(path));
            let value: Value =
                if file.text().trim().is_empty() { Value::Null } else { file.json()? };
            findings.extend(settings::check(&value, &file));
            found.extend(configured_code(&value, &file, scope));
            texts.push(file);
        }
        self.with_code(findings, scope.follow(found, &[]), scope, &texts)
    }

    /// A subagent's definition has no injections, but instructions and hooks.
    fn inspect_agent(&self, path: &Path, boundary: &Path) -> Result<Inspection, Error> {
        let mut agent = Skill::load(&Candidate::at(path)?, &self.planner.places)?;
        agent.injections.clear();
        let (file, scope) =
            (Arc::new(agent.source.clone()), self.scope(Scope::of(&agent, boundary)));
        self.with_code(
            Vec::new(),
            scope.follow(commands_in(&agent, &file, &scope), &[]),
            &scope,
            &[file],
        )
    }

    fn inspect_skill(&self, path: &Path, boundary: &Path) -> Result<Inspection, Error> {
        let planner = &self.planner;
        let skill = Skill::load(&Candidate::at(path)?, &planner.places)?;
        let (file, scope) =
            (Arc::new(skill.source.clone()), self.scope(Scope::of(&skill, boundary)));
        let plan = injections::plan(planner, &skill)?;
        let mut findings = injections::check(&skill, &file, &plan);
        findings.extend(
            planner
                .validators()?
                .check_skill(&skill)?
                .into_iter()
                .map(|found| Finding::from_validator(found, &file)),
        );
        findings.extend(self.check_patterns(&file));
        if !self.is_review {
            findings.extend(policy::check_approval(Owner::Skill(&skill), &file, planner)?);
        }

        // A folder with a skill of its own is checked as that skill.
        let skips = |relative: &Path| {
            is_foreign_folder(relative)
                || (relative.file_name().is_some()
                    && skill.dir.join(relative).join("SKILL.md").exists())
        };
        let bundle = (skill.kind == SkillKind::Skill)
            .then(|| Bundle::open(&skill.dir, skips))
            .transpose()?;
        let (texts, in_files) = bundle
            .map(|bundle| files::read_bundle(&bundle, |other| other != file.path(), boundary))
            .unwrap_or_default();
        let code = scope.follow(commands_in(&skill, &file, &scope), &texts);
        findings.extend(in_files.into_iter().chain(check_rules(&skill, &file, &code, &texts)));
        // What is refused never reaches the sandbox.
        let is_refused = |code: &&Code| {
            code.command().is_some()
                && plan
                    .lines
                    .iter()
                    .any(|line| line.span.contains(&code.span.start) && !line.decision.is_allowed())
        };
        findings.extend(
            code.iter()
                .filter(|code| !is_refused(code))
                .flat_map(|code| code::check_needs(code, &plan.grants, &planner.places)),
        );

        let mut inspection = self.with_code(findings, code, &scope, &texts)?;
        let is_named = |path: &Path| {
            file.text().contains(&*path.file_name().unwrap_or_default().to_string_lossy())
        };
        inspection.lower_samples(&skill.dir);
        inspection.set_aside(|path| path != file.path() && is_for_people(path) && !is_named(path));
        Ok(Inspection { skill: Some((skill, plan)), ..inspection })
    }

    /// Adds the findings in `code`, and the validators' in `texts` and in any script that lies elsewhere.
    fn with_code(
        &self,
        mut findings: Vec<Finding>,
        code: Vec<Code>,
        scope: &Scope<'_>,
        texts: &[Arc<SourceFile>],
    ) -> Result<Inspection, Error> {
        let folder = scope.dirs.first().map_or(scope.boundary, PathBuf::as_path);
        let (mut packages, mut seen) = (BTreeSet::new(), HashSet::new());
        let scripts = code.iter().filter(|one| one.form == Form::Script).map(|one| &one.file);
        for file in texts.iter().chain(scripts).filter(|file| seen.insert(file.path())) {
            findings.extend(self.check_text(folder, file)?);
        }
        for one in &code {
            let is_news = |finding: &Finding| {
                finding.rule != rules::UNPINNED_PACKAGE.name
                    || packages.insert(finding.message.clone())
            };
            findings.extend(code::check(one, scope).into_iter().filter(is_news));
            findings.extend(
                dangers::check(one, &self.planner.policy.finding_rules.installers)
                    .into_iter()
                    .chain(policy::check_denials(one, &self.planner, folder)?),
            );
            let called = one
                .facts
                .scripts
                .iter()
                .filter(|name| name.is_anchored)
                .map(|name| Path::new(&name.path));
            findings.extend(
                called
                    .filter(|path| path.starts_with(scope.boundary))
                    .filter_map(|path| files::check_link(path, scope.boundary)),
            );
        }
        Ok(Inspection { findings, code, ..Inspection::default() })
    }
}

fn commands_in(skill: &Skill, file: &Arc<SourceFile>, scope: &Scope<'_>) -> Vec<Code> {
    let hooks = skill
        .frontmatter
        .fields
        .get("hooks")
        .map(|hooks| configured_code(&json!({"hooks": hooks}), file, scope));
    scope.skill_page(skill, file).into_iter().chain(hooks.unwrap_or_default()).collect()
}

/// The findings in `allowed-tools`, given all that the skill runs and says.
fn check_rules(
    skill: &Skill,
    file: &Arc<SourceFile>,
    code: &[Code],
    texts: &[Arc<SourceFile>],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let programs: BTreeSet<_> = code.iter().flat_map(|code| &code.facts.programs).collect();
    let prose = std::cell::LazyCell::new(|| {
        let pages = texts
            .iter()
            .filter(|page| page.path().extension().is_some_and(|extension| extension == "md"))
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
