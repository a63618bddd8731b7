//! How the layers add up. The administrator's files lie in a scratch directory.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use skillcage_engine::policy::{Policy, PolicyError, Switch};
use skillcage_engine::{Error, Overrides, Planner, ScriptCall, read_policy};
use skillcage_skill::{Places, resolve};

const USER: &str = "home/.config/skillcage/policy.yaml";
const USER_SETTINGS: &str = "home/.claude/settings.json";
const PROJECT: &str = "project/.skillcage.yaml";
const MANAGED: &str = "etc/skillcage/policy.yaml";
const MANAGED_SETTINGS: &str = "etc/claude-code/managed-settings.d/10-team.json";

struct Machine {
    places: Places,
    _scratch: tempfile::TempDir,
}

impl Machine {
    fn new(frontmatter: &str, files: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let skill = format!("---\n{frontmatter}\n---\n");
        for (path, content) in
            files.iter().chain(&[("project/.claude/skills/s/SKILL.md", skill.as_str())])
        {
            let version = if path.ends_with(".yaml") { "version: 1\n" } else { "" };
            let path = scratch.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{version}{content}")).unwrap();
        }
        let places = Places::new(
            &scratch.path().join("project"),
            &scratch.path().join("home"),
            BTreeMap::from([("USER".to_owned(), String::new())]),
        )
        .unwrap();
        Self {
            places: Places { managed_root: scratch.path().join("etc"), ..places },
            _scratch: scratch,
        }
    }

    fn load(&self, overrides: Overrides) -> Result<Policy, PolicyError> {
        read_policy(&self.places, &overrides).map_err(|error| match error {
            Error::Policy(error) => *error,
            Error::Input(error) => error.into(),
            other => unreachable!("{other}"),
        })
    }

    /// `allowed`, or the reason of the first refusal.
    fn verdict(&self, line: &str) -> String {
        let (policy, skill) =
            (self.load(Overrides::default()).unwrap(), resolve("s", &self.places).unwrap());
        let planner = Planner::new(self.places.clone(), policy);
        let plan = planner.plan_exec(&skill, &ScriptCall::Line(line.into())).unwrap();
        let decision = &plan.lines[0].decision;
        let refusal = decision.verdicts.iter().find_map(|verdict| verdict.objection());
        assert_eq!(refusal.is_none(), plan.permitted().is_ok());
        refusal.map_or("allowed".into(), |objection| {
            serde_json::json!(objection)["reason"].as_str().unwrap().to_owned()
        })
    }

    #[track_caller]
    fn rules(&self, expected: &[(&str, &str)]) {
        for (line, verdict) in expected {
            assert_eq!(self.verdict(line), *verdict, "{line}");
        }
    }
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

#[test]
fn variables_that_change_what_runs_need_a_rule() {
    Machine::new("allowed-tools: Bash(tool *) Bash(* --help) Bash(A=* tool *)", &[]).rules(&[
        ("x=1; for y in a; do TZ=UTC tool $x $y; done; while IFS= read -r z; do :; done; export LANG=C", "allowed"),
        ("A=1 tool", "allowed"),
        ("A=1 other tool", "no-rule"),
        ("export \"TZ=\"$x", "hazard"),
        ("f() { echo; }; f > file", "no-rule"),
        ("> file", "no-rule"),
        ("A=1 LD_PRELOAD=x tool", "no-rule"),
        ("LD_PRELOAD=x tool --help", "no-rule"),
        ("for PATH in .; do tool; done", "no-rule"),
        ("read PATH", "no-rule"),
        ("NO_PROXY_HOST=1; tool", "allowed"), ("USER=1; tool", "no-rule"),
        ("export X=1", "no-rule"),
        ("x=$(tool); echo $((x))", "hazard"),
    ]);
}

#[test]
fn wrappers_and_actions_need_their_commands_covered() {
    Machine::new("allowed-tools: Bash(tool a)", &[]).rules(&[
        ("timeout 5 nice tool a; find . -exec grep x {} +; ls | xargs -n1 wc -l", "allowed"),
        ("echo b | xargs tool a", "no-rule"),
        ("ls | xargs sort", "no-rule"),
        ("timeout $x tool a", "no-rule"),
        ("find . -exec other {} +", "no-rule"),
        ("{ echo a; } > file", "no-rule"),
        ("command_not_found_handle() { other; }; ls", "no-rule"),
    ]);
}

#[test]
fn denials_add_up_and_a_project_only_tightens() {
    let machine = Machine::new(
        "description: d",
        &[
            (USER, "allow: {commands: ['git *']}\nask: {commands: ['git push *']}"),
            (
                PROJECT,
                "allow: {commands: [make], read: ['~']}\ndeny: {commands: ['git gc *']}\nlimits: {seconds: 999, processes: 9}",
            ),
            (MANAGED_SETTINGS, r#"{"permissions": {"deny": ["Bash(git reset --hard *)"]}}"#),
        ],
    );
    machine.rules(&[
        ("git fetch", "allowed"),
        ("git push", "ask"),
        ("git --no-pager push", "ask"),
        ("git gc", "denied"),
        ("git reset HEAD --hard", "denied"),
        ("make", "no-rule"),
    ]);
    let policy = machine.load(Overrides::default()).unwrap();
    assert!(policy.grants.read.is_empty() && policy.ignored.len() == 1);
    assert_eq!((policy.grants.limits().time.as_secs(), policy.grants.limits().processes), (120, 9));
}

#[test]
fn the_ceiling_bounds_commands_from_every_source() {
    let files = [
        (USER, "allow: {commands: ['make *']}"),
        (MANAGED, "ceiling: {commands: [read-only, 'git *']}"),
    ];
    Machine::new("allowed-tools: Bash", &files).rules(&[
        ("git fetch | head", "allowed"),
        ("make", "above-ceiling"),
        ("ls $(python3 x)", "above-ceiling"),
        ("x=$(ls); echo $((x))", "above-ceiling"),
    ]);
}

#[test]
fn no_flag_gets_past_the_ceiling() {
    let ceiling = "ceiling: {read: ['/srv/**'], write: ['out/**'], network: ['*.corp.test'], env: ['APP_*'], grants: [git-write, own], limits: {seconds: 30}}";
    let machine = Machine::new("", &[(MANAGED, ceiling), (USER, "grants: {own: {write: ['~']}}")]);
    let within = Overrides {
        allow_read: strings(&["/srv/data"]),
        allow_write: strings(&["out/*.html"]),
        allow_net: strings(&["api.corp.test"]),
        allow_env: strings(&["APP_MODE"]),
        grants: strings(&["git-write"]),
        timeout_seconds: Some(600.0),
        ..Overrides::default()
    };
    assert_eq!(machine.load(within).unwrap().grants.limits().time.as_secs(), 30);
    for beyond in [
        Overrides { allow_read: strings(&["/srv/../root"]), ..Overrides::default() },
        Overrides { allow_write: strings(&["**"]), ..Overrides::default() },
        Overrides { allow_net: strings(&["*"]), ..Overrides::default() },
        Overrides { allow_env: strings(&["*"]), ..Overrides::default() },
        Overrides { grants: strings(&["project-write"]), ..Overrides::default() },
        Overrides { grants: strings(&["own"]), ..Overrides::default() },
    ] {
        assert!(
            matches!(machine.load(beyond.clone()), Err(PolicyError::AboveCeiling { .. })),
            "{beyond:?}"
        );
    }
}

#[test]
fn delegation_exempts_only_its_own_layer() {
    let disabled = r#"{"disableSkillShellExecution": true}"#;
    let is_off = |files: &[(&str, &str)]| {
        Machine::new("", files)
            .load(Overrides::default())
            .unwrap()
            .switched_off(Switch::Shell)
            .is_some()
    };
    assert!(!is_off(&[(USER, "delegated: true"), (USER_SETTINGS, disabled)]));
    assert!(!is_off(&[(MANAGED, "delegated: true"), (MANAGED_SETTINGS, disabled)]));
    assert!(is_off(&[(USER, "delegated: true\nshell: true"), (MANAGED_SETTINGS, disabled)]));
    assert!(is_off(&[(PROJECT, "delegated: true"), ("project/.claude/settings.json", disabled)]));
}

#[test]
fn an_administrator_can_void_all_other_allow_rules() {
    let settings =
        r#"{"allowManagedPermissionRulesOnly": true, "permissions": {"allow": ["Bash(make)"]}}"#;
    Machine::new("allowed-tools: Bash(tool)", &[(MANAGED_SETTINGS, settings)])
        .rules(&[("make; ls", "allowed"), ("tool", "rules-ignored")]);
}

#[test]
fn a_managed_skill_wins_its_name() {
    let machine = Machine::new(
        "",
        &[
            ("etc/claude-code/.claude/skills/s/SKILL.md", "managed"),
            ("home/.claude/skills/s/SKILL.md", "personal"),
        ],
    );
    assert_eq!(resolve("s", &machine.places).unwrap().source.text(), "managed");
}

#[rustfmt::skip]
const POLICY_PIECES: &[&str] = &[
    "\nallow:", "\ndeny:", "\nask:", "\nlimits:", "\ngrants:", "\nsuppress:", "\nvalidators:", "\n  commands: ", "\n  read: ",
    "\n  write: ", "\n  net: ", "\n  env: ", "\n  seconds: ", "\n    - ", "\n\t", " ", ", ", "[", "]", "{", "}", "'", "\"", "\\",
    "*", "**", "&a ", "#", ":", "~/", "..", "rm *", "a.test", "-1", "1e400", ".nan", "é",
];
#[rustfmt::skip]
const RULE_PIECES: &[&str] = &[
    "Bash", "Bash(", "(", ")", "*", ":*", " *", " ", ",", "rm", "-rf", "git", "'", "\"", "\\", "$", "${CLAUDE_SKILL_DIR}", "|",
    "&&", ";", "A=1 ", "é",
];

fn pieces(from: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(from), 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_policy_text_loads_or_is_named(text in pieces(POLICY_PIECES)) {
        if let Err(error) = Machine::new("", &[(USER, &text)]).load(Overrides::default()) {
            prop_assert!(error.to_string().contains("policy.yaml"), "{error}");
        }
    }

    #[test]
    fn no_rule_of_a_skill_outweighs_a_denial(rules in pieces(RULE_PIECES), line in pieces(RULE_PIECES)) {
        let frontmatter = format!("allowed-tools: {}", serde_json::json!([format!("Bash({rules})"), rules]));
        let machine = Machine::new(&frontmatter, &[(USER, "deny: {commands: ['rm *']}")]);
        prop_assert_ne!(machine.verdict(&format!("rm x; {line}")), "allowed");
    }
}

#[test]
fn hooks_and_servers_need_no_rule_and_are_bound_by_denials() {
    use skillcage_engine::{Action, Owner, Subject};
    let machine = Machine::new("", &[(USER, "deny: {commands: ['curl *']}")]);
    let planner = Planner::new(machine.places.clone(), machine.load(Overrides::default()).unwrap());
    let owner = Owner::Path(&machine.places.project);
    for (line, is_permitted) in [("node server.js", true), ("curl example.test", false)] {
        let call = ScriptCall::Line(line.into());
        let permits =
            |action| planner.permit(&planner.plan(Subject { owner, action }).unwrap()).is_ok();
        assert_eq!([Action::Hook(&call), Action::Server(&call)].map(permits), [is_permitted; 2]);
        assert!(!permits(Action::ScriptCall(&call)));
    }
}
