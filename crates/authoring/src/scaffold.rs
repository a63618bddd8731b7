//! A new helper or validator that builds as it is.

use std::path::Path;

use skillcage_base::InputError;

use crate::Purpose;
use crate::tools::{VALIDATOR_WIT, write_files};

/// What a new project is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum ScaffoldLanguage {
    Python,
    Rust,
}

const SKILL: &str = "---\nname: NAME\ndescription: Counts the lines of files.\nallowed-tools: Bash(${CLAUDE_SKILL_DIR}/scripts/helper.wasm *)\n---\n\n!`${CLAUDE_SKILL_DIR}/scripts/helper.wasm $ARGUMENTS`\n";
const SAMPLES: &[(&str, &str)] = &[
    (
        "samples/pass/push/SKILL.md",
        "---\nname: push\ndescription: Pushes.\n---\n\nRun `git push`.\n",
    ),
    (
        "samples/fail/force/SKILL.md",
        "---\nname: force\ndescription: Pushes.\n---\n\nRun `git push --force`.\n",
    ),
];
const HELPER_MANIFEST: &str = "[package]\nname = \"helper\"\nversion = \"0.1.0\"\nedition = \"2024\"\n\n[profile.release]\nlto = true\nstrip = true\n\n[workspace]\n";
const VALIDATOR_MANIFEST: &str = "[package]\nname = \"validator\"\nversion.workspace = true\nedition.workspace = true\n\n[lib]\ncrate-type = [\"cdylib\"]\n\n\
    [dependencies]\nskillcage-plugin-sdk = { path = \"sdk\" }\n\n[profile.release]\nlto = true\nstrip = true\n\n\
    [workspace.package]\nversion = \"0.1.0\"\nedition = \"2024\"\nlicense = \"MIT\"\n";

/// Writes it into `dir`, which must be new. Gives the commands that build and try it there.
pub fn scaffold(
    purpose: Purpose,
    language: ScaffoldLanguage,
    dir: &Path,
) -> Result<&'static [&'static str], InputError> {
    let skill = SKILL.replace(
        "NAME",
        &serde_json::Value::from(dir.file_name().unwrap_or_default().to_string_lossy()).to_string(),
    );
    let (files, steps): (&[(&str, &str)], &[&str]) = match (purpose, language) {
        (Purpose::Helper, ScaffoldLanguage::Python) => (
            &[
                ("SKILL.md", &skill),
                ("scripts/helper.py", include_str!("../templates/new/helper.py")),
            ],
            &["skillcage wasm build scripts/helper.py", "skillcage render ./ SKILL.md"],
        ),
        (Purpose::Helper, ScaffoldLanguage::Rust) => (
            &[
                ("SKILL.md", &skill),
                ("Cargo.toml", HELPER_MANIFEST),
                ("src/main.rs", include_str!("../templates/new/helper.rs")),
                (".gitignore", "/target\n"),
            ],
            &[
                "rustup target add wasm32-wasip1",
                "cargo build --release --target wasm32-wasip1",
                "mkdir -p scripts && cp target/wasm32-wasip1/release/helper.wasm scripts",
                "skillcage render ./ SKILL.md",
            ],
        ),
        (Purpose::Validator, ScaffoldLanguage::Python) => (
            &[
                ("validator.py", include_str!("../templates/new/validator.py")),
                ("validator.wit", VALIDATOR_WIT),
                SAMPLES[0],
                SAMPLES[1],
            ],
            &[
                "skillcage wasm build --validator validator.py",
                "skillcage wasm test validator.wasm",
            ],
        ),
        (Purpose::Validator, ScaffoldLanguage::Rust) => (
            &[
                ("Cargo.toml", VALIDATOR_MANIFEST),
                ("src/lib.rs", include_str!("../../plugins/no-force-push/src/lib.rs")),
                ("sdk/Cargo.toml", include_str!("../../plugins/sdk/Cargo.toml")),
                ("sdk/src/lib.rs", include_str!("../../plugins/sdk/src/lib.rs")),
                ("sdk/wit/validator.wit", VALIDATOR_WIT),
                (".gitignore", "/target\n"),
                SAMPLES[0],
                SAMPLES[1],
            ],
            &[
                "rustup target add wasm32-unknown-unknown",
                "cargo build --release --target wasm32-unknown-unknown",
                "skillcage wasm test target/wasm32-unknown-unknown/release/validator.wasm",
            ],
        ),
    };
    let make = || {
        std::fs::create_dir_all(dir.parent().unwrap_or(dir)).and_then(|()| std::fs::create_dir(dir))
    };
    make()
        .and_then(|()| write_files(dir, files))
        .map(|()| steps)
        .map_err(|error| InputError::in_file(dir, error))
}
