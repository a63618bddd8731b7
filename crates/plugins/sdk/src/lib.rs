//! Write a skillcage validator: implement [`Validator`], name it in [`validator!`], and build a
//! `cdylib` for `wasm32-unknown-unknown`. `wit/validator.wit` is the interface.

use std::ops::Range;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        world: "validator",
        pub_export_macro: true,
        default_bindings_module: "skillcage_plugin_sdk::bindings",
    });
}

use bindings::exports::skillcage::validator::hooks::{self, Guest};
pub use bindings::exports::skillcage::validator::hooks::{
    Command, Field, File, FileKind, Finding, Hook, Severity, Span, ValueKind,
};

/// The entry's `settings` in the policy.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub hooks::Settings);

impl Settings {
    /// The values of a key. A single value is a list of one, and an absent key an empty list.
    pub fn get(&self, key: &str) -> &[String] {
        self.0.iter().find(|(name, _)| name == key).map_or(&[], |(_, values)| values)
    }
}

/// A validator. Implement the hooks that [`Validator::HOOKS`] names.
pub trait Validator {
    /// The hooks to call.
    const HOOKS: Hook;
    /// The settings that it takes. Any other key refuses the run, so that a typo is not ignored.
    const SETTINGS: &[&str] = &[];

    /// Findings in one text file of a skill.
    fn check_skill(_settings: &Settings, _file: &File) -> Vec<Finding> {
        Vec::new()
    }

    /// A reason against one command.
    fn check_command(_settings: &Settings, _command: &Command) -> Option<String> {
        None
    }

    /// The stretches of these lines of output to hide.
    fn filter_output(_settings: &Settings, _text: &str) -> Vec<Range<usize>> {
        Vec::new()
    }
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }
}

impl Finding {
    /// `rule` is a stable name, and `help` the next step.
    pub fn new(
        severity: Severity,
        rule: &str,
        span: impl Into<Span>,
        message: impl Into<String>,
        help: &str,
    ) -> Self {
        Self {
            rule: rule.into(),
            severity,
            message: message.into(),
            help: help.into(),
            span: span.into(),
        }
    }
}

impl<V: Validator> Guest for V {
    fn enabled(settings: hooks::Settings) -> Result<Hook, String> {
        let unknown = settings.iter().find(|(key, _)| !V::SETTINGS.contains(&key.as_str()));
        unknown.map_or(Ok(V::HOOKS), |(key, _)| {
            Err(format!("`{key}` is not one of [{}]", V::SETTINGS.join(", ")))
        })
    }

    fn check_skill(settings: hooks::Settings, file: File) -> Vec<Finding> {
        <V as Validator>::check_skill(&Settings(settings), &file)
    }

    fn check_command(settings: hooks::Settings, command: Command) -> Option<String> {
        <V as Validator>::check_command(&Settings(settings), &command)
    }

    fn filter_output(settings: hooks::Settings, text: String) -> Vec<Span> {
        <V as Validator>::filter_output(&Settings(settings), &text)
            .into_iter()
            .map(Span::from)
            .collect()
    }
}

/// Makes a type the module's validator.
#[macro_export]
macro_rules! validator {
    ($validator:ident) => {
        $crate::bindings::export!($validator);
    };
}
