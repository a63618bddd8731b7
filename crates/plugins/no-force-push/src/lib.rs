//! The validator that docs/wasm.md builds.

use skillcage_plugin_sdk::{Command, Hook, Settings, Validator, validator};

struct NoForcePush;
validator!(NoForcePush);

impl Validator for NoForcePush {
    const HOOKS: Hook = Hook::CHECK_COMMAND;
    const SETTINGS: &[&str] = &["except-skills"];

    fn check_command(settings: &Settings, command: &Command) -> Option<String> {
        let [program, subcommand, rest @ ..] = command.words.as_slice() else { return None };
        let forces =
            |word: &String| word == "-f" || word.starts_with("--force") || word.starts_with('+');
        let is_exempt = settings.get("except-skills").contains(&command.skill);
        (program == "git" && subcommand == "push" && rest.iter().any(forces) && !is_exempt)
            .then(|| "force pushes are not allowed".into())
    }
}
