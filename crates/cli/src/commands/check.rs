//! `skillcage check`: checks skills before a commit or in CI, and runs none of their code.

use std::path::{Path, PathBuf};

use skillcage_engine::skill::{InputError, is_skill_folder};
use skillcage_engine::{Places, Severity, Versioned, mask, replace_file};
use skillcage_review::{
    BASELINE_FILE, Baseline, Checked, Checker, Naming, Repair, Staged, Targets, repairs, rules,
};

use crate::args::{CheckArgs, CheckFormat};
use crate::status::{FAILED, FINE, Failure};
use crate::{diagnostics, terminal};

const FINDINGS_PER_WRITE: usize = 64;

pub fn run(args: &CheckArgs) -> Result<u8, Failure> {
    if args.list_rules {
        return Ok(terminal::print(&rules::reference()).map(|()| FINE)?);
    }
    if let Some(name) = &args.explain {
        let rule = rules::named(name).ok_or_else(|| {
            InputError::in_file(name, "is no rule; `skillcage check --list-rules` shows them")
        })?;
        return Ok(terminal::print(&rule.explanation()).map(|()| FINE)?);
    }
    let real = Places::current()?;
    let staged = args.staged.then(|| Staged::read(&real.project)).transpose()?;
    let (places, paths) = checked_places(args, &real, staged.as_ref());
    let checker =
        Checker::new(&Places { cwd: real.cwd.clone(), ..places.clone() }, args.policy.as_deref())?;
    let naming =
        if args.changed || args.paths.is_empty() { Naming::Changed } else { Naming::Chosen };
    let targets = if args.staged && paths.is_empty() {
        Targets::default()
    } else {
        Targets::find(&paths, naming, &places.cwd, &places.project)?
    };
    let root = &places.project;

    // A skill that is the whole project must not bring its own baseline.
    let usual_baseline = (!is_skill_folder(root)).then(|| root.join(BASELINE_FILE));
    let baseline_path = args.baseline.clone().or(usual_baseline);
    let baseline = baseline_path.as_deref().map(Baseline::read).transpose()?.flatten();
    if args.write_baseline {
        return write_baseline(
            &checker.check(&targets, terminal::show_progress)?,
            &places,
            &paths,
            baseline_path,
            baseline,
        );
    } else if let (Some(path), None) = (&args.baseline, &baseline) {
        return Err(InputError::in_file(path, "no such file; make it with --write-baseline").into());
    }
    let check = || -> Result<Checked, Failure> {
        let mut checked = checker.check(&targets, terminal::show_progress)?;
        baseline.iter().for_each(|baseline| baseline.apply(&mut checked, root));
        Ok(checked)
    };

    let mut checked = check()?;
    if args.fix || args.diff {
        let tightened =
            if args.least_privilege { targets.skills.clone() } else { Default::default() };
        let repairs = repairs(&checker, &checked.findings, &tightened)?;
        if args.diff {
            terminal::print_untrusted(
                &repairs.iter().map(|repair| diff(repair, root)).collect::<String>(),
            )?;
            return Ok(if repairs.is_empty() { FINE } else { FAILED });
        }
        for repair in repairs {
            replace_file(repair.file.path(), &repair.file.encode(&repair.text))?;
            terminal::diagnostic(&terminal::line(&format!(
                "fixed {}",
                repair.file.path().strip_prefix(root).unwrap_or(repair.file.path()).display()
            )));
        }
        checked = check()?;
    }
    print(&checked, args.format, root)?;
    Ok(args.fail_on.status(checked.findings.iter().map(|finding| finding.severity)))
}

fn write_baseline(
    checked: &Checked,
    places: &Places,
    paths: &[PathBuf],
    file: Option<PathBuf>,
    earlier: Option<Baseline>,
) -> Result<u8, Failure> {
    let file = file.ok_or_else(|| {
        InputError::in_file(
            &places.project,
            "is a skill, which cannot accept its own findings; name a file with --baseline",
        )
    })?;
    let named: Vec<_> =
        paths.iter().filter_map(|path| places.cwd.join(path).canonicalize().ok()).collect();
    let was_checked = |path: &Path| {
        paths.is_empty()
            || named.iter().any(|named| path.starts_with(named))
            || checked.findings.iter().any(|finding| finding.file.path() == path)
    };
    Baseline::of(checked, &places.project, earlier, was_checked).write(&file)?;
    terminal::diagnostic(&terminal::line(&format!("wrote {}", file.display())));
    Ok(FINE)
}

fn print(checked: &Checked, format: CheckFormat, root: &Path) -> std::io::Result<()> {
    match format {
        CheckFormat::Json => terminal::print_json(&skillcage_review::json(checked, root)),
        CheckFormat::Sarif => terminal::print_json(&skillcage_review::sarif(checked, root)),
        CheckFormat::Github => {
            terminal::print(&skillcage_review::github_annotations(checked, root))
        }
        CheckFormat::Text => {
            let style = terminal::stdout_style();
            checked.findings.chunks(FINDINGS_PER_WRITE).try_for_each(|findings| {
                let shown =
                    findings.iter().map(|finding| diagnostics::finding(finding, root, &style));
                terminal::print(&shown.collect::<String>())
            })?;
            terminal::print(&summary(checked))
        }
    }
}

fn summary(checked: &Checked) -> String {
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let of =
        |severity| checked.findings.iter().filter(|finding| finding.severity == severity).count();
    let fixable = checked.findings.iter().filter(|finding| finding.fix.is_some()).count();
    let mut parts =
        vec![counted(of(Severity::Error), "error"), counted(of(Severity::Warning), "warning")];
    if fixable > 0 {
        parts.push(format!("{fixable} fixable with --fix"));
    }
    if checked.accepted > 0 {
        parts.push(format!("{} accepted", checked.accepted));
    }
    format!("checked {}: {}\n", counted(checked.skills, "skill"), parts.join(", "))
}

fn diff(repair: &Repair, root: &Path) -> String {
    let path = terminal::line(
        &repair.file.path().strip_prefix(root).unwrap_or(repair.file.path()).display().to_string(),
    );
    let changes = similar::TextDiff::from_lines(repair.file.text(), &repair.text);
    mask(&changes.unified_diff().header(&format!("a/{path}"), &format!("b/{path}")).to_string())
}

/// Where the files to check are, and which of them are named.
fn checked_places(
    args: &CheckArgs,
    real: &Places,
    staged: Option<&Staged>,
) -> (Places, Vec<PathBuf>) {
    match staged {
        None => (real.clone(), args.paths.clone()),
        Some(staged) => {
            let within = real.cwd.strip_prefix(&real.project).unwrap_or(Path::new(""));
            let paths = if args.paths.is_empty() {
                staged.changed.clone()
            } else {
                args.paths
                    .iter()
                    .map(|path| within.join(path.strip_prefix(&real.cwd).unwrap_or(path)))
                    .collect()
            };
            (
                Places { cwd: staged.root.clone(), project: staged.root.clone(), ..real.clone() },
                paths,
            )
        }
    }
}
