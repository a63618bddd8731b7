//! `skillcage wasm build`, `new` and `test`.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;
use skillcage_agents::block_on;
use skillcage_authoring::{Clock, Purpose, ScaffoldLanguage, ToolOutput};
use skillcage_engine::base::{InputError, real_path, sha256_hex};
use skillcage_engine::{
    Action, Engine, Error, Launcher, Overrides, Owner, Places, ScriptCall, Sinks, Subject,
    stored_glob,
};
use skillcage_review::{Checker, Finding, Naming, Targets};

use crate::args::{WasmBuild, WasmNew, WasmTest};
use crate::status::{FAILED, FINE, Failure};
use crate::{diagnostics, terminal};

/// The tool writes only in `work`, and reads the script's folder and the packages above it.
fn run_tool(
    launcher: Launcher,
    script: &Path,
    words: &[String],
    work: &Path,
) -> Result<ToolOutput, Error> {
    const SECONDS: f64 = 600.0;
    let here = Places::current()?;
    let script = real_path(&here.cwd.join(script));
    let folder = script.parent().filter(|dir| here.is_grantable(dir)).unwrap_or(&script);
    // A script imports from elsewhere in its package or repository, too.
    let has_top = |dir: &&Path| {
        ["SKILL.md", "package.json", ".git"].iter().any(|name| dir.join(name).exists())
    };
    let top = folder.ancestors().take_while(|dir| here.is_grantable(dir)).filter(has_top).last();
    let readable = top.unwrap_or(folder).to_owned();
    let packages = packages_of(&words[0], &here);
    let places = Places::new(work, &here.home, here.env)?;
    let overrides = Overrides {
        allow_read: packages
            .iter()
            .chain([&readable])
            .map(|dir| stored_glob(dir, &places))
            .collect(),
        grants: vec!["project-write".into()],
        timeout_seconds: Some(SECONDS),
        ..Overrides::default()
    };
    let mut policy = skillcage_engine::read_policy(&places, &overrides)?;
    // There is no build without skillcage that report mode would have to keep as it was.
    policy.reported_by = None;
    let engine = Engine::with_planner(launcher, skillcage_engine::Planner::new(places, policy));
    let (owner, call) = (Owner::Path(&script), ScriptCall::Words(words.to_vec()));
    let plan = engine.plan(Subject { owner, action: Action::Hook(&call) })?;
    let mut output = Vec::new();
    let running = engine.exec_planned(owner, &plan, None, Sinks::of_text(&mut output, None));
    let outcome = block_on(running).map_err(|error| InputError::in_file(&script, error))??;
    let notes: String = outcome.remarks().map(|note| format!("\n{note}")).collect();
    Ok(ToolOutput {
        status: outcome.exit_status(),
        output: String::from_utf8_lossy(&output).into_owned() + &notes,
    })
}

/// A tool from npm loads the packages that are installed beside it.
fn packages_of(tool: &str, places: &Places) -> Option<PathBuf> {
    let on_path = std::env::split_paths(places.env.get("PATH")?).map(|dir| dir.join(tool));
    let program =
        real_path(&on_path.into_iter().find(|file| file.is_absolute() && file.is_file())?);
    program.ancestors().filter(|dir| dir.ends_with("node_modules")).last().map(Path::to_owned)
}

pub fn build(launcher: Launcher, args: &WasmBuild) -> Result<u8, Failure> {
    let output = args.output.clone().unwrap_or_else(|| args.script.with_extension("wasm"));
    terminal::diagnostic(&terminal::line(&format!("building {}", args.script.display())));
    let clock = skillcage_authoring::build(
        &args.script,
        if args.validator { Purpose::Validator } else { Purpose::Helper },
        args.clock.as_ref().map(|name| if name == "real" { Clock::Real } else { Clock::Fixed }),
        &output,
        &|words, work| run_tool(launcher, &args.script, words, work).map_err(std::io::Error::other),
    )?;
    if !args.validator {
        terminal::diagnostic(match clock {
            Clock::Real => {
                "the helper has the real clock, so its runs can differ; `--clock fixed` makes them repeatable"
            }
            Clock::Fixed => {
                "the helper's clock is fixed at 2000-01-01; if it or a package needs the date, build it with `--clock real`"
            }
        });
        let engine = Engine::new(launcher, Places::current()?, &Overrides::default())?;
        engine
            .with_compile_progress(terminal::show_compiling)
            .compile_helpers(&output.canonicalize()?)?;
    }
    terminal::diagnostic(&terminal::line(&format!("wrote {}", output.display())));
    Ok(FINE)
}

pub fn new(args: &WasmNew) -> Result<u8, Failure> {
    let purpose = if args.kind == "validator" { Purpose::Validator } else { Purpose::Helper };
    let steps = skillcage_authoring::scaffold(
        purpose,
        if args.language == "rust" { ScaffoldLanguage::Rust } else { ScaffoldLanguage::Python },
        &args.dir,
    )?;
    let dir = shlex::try_quote(&args.dir.to_string_lossy()).unwrap_or_default().into_owned();
    terminal::print(&format!("Next:\n  cd {}\n  {}\n", terminal::line(&dir), steps.join("\n  ")))?;
    Ok(FINE)
}

/// Each skill under `pass` must get no finding from the validator, and each under `fail` must get one.
pub fn test(args: &WasmTest) -> Result<u8, Failure> {
    let places = Places::current()?;
    let module = places.cwd.join(&args.validator);
    let digest = sha256_hex(
        &std::fs::read(&module).map_err(|error| InputError::in_file(&args.validator, error))?,
    );
    let mut policy = tempfile::NamedTempFile::new()?;
    writeln!(
        policy,
        "{}",
        json!({"version": 1, "validators": [{"path": module, "sha256": digest}]})
    )?;
    let checker = Checker::for_review(&places, Some(&policy.path().to_string_lossy()))?;
    let is_own = |finding: &Finding| {
        finding.rule.contains('/') || finding.message.contains("vetoed by the validator")
    };
    let (mut count, mut wrong) = (0, 0);
    for (folder, must_object) in [("pass", false), ("fail", true)] {
        for sample in samples(&args.samples.join(folder)) {
            let targets = Targets::find(
                std::slice::from_ref(&sample),
                Naming::Chosen,
                &places.cwd,
                &places.project,
            )?;
            let findings: Vec<_> =
                checker.check(&targets, |_, _| {})?.findings.into_iter().filter(is_own).collect();
            let is_right = findings.is_empty() != must_object;
            (count, wrong) = (count + 1, wrong + usize::from(!is_right));
            terminal::print(&format!(
                "{} {}\n",
                if is_right { "ok   " } else { "WRONG" },
                terminal::line(&sample.display().to_string())
            ))?;
            for finding in findings.iter().filter(|_| !is_right) {
                terminal::print(&diagnostics::finding(
                    finding,
                    &places.cwd,
                    &terminal::stdout_style(),
                ))?;
            }
        }
    }
    if count == 0 {
        return Err(
            InputError::in_file(&args.samples, "has no skill under `pass` or `fail`").into()
        );
    }
    terminal::print(&format!(
        "{wrong} of {count} samples went wrong. For a policy: sha256: {digest}\n"
    ))?;
    Ok(if wrong == 0 { FINE } else { FAILED })
}

fn samples(dir: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> =
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    found.retain(|path| path.is_dir() || path.extension().is_some_and(|ending| ending == "md"));
    found.sort();
    found
}
