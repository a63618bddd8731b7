//! What a package manager would run or fetch for a bundle.

use std::sync::Arc;

use serde_json::Value;
use skillcage_engine::skill::SourceFile;

use super::configured::ValueFinder;
use super::data::Memory;
use super::unpinned::is_unpinned_source;
use super::{Code, Facts, Form, Scope, Trigger};

const INSTALL_SCRIPTS: &[&str] = &["preinstall", "install", "postinstall", "prepare"];

impl Scope<'_> {
    pub(super) fn package_json(&self, file: &Arc<SourceFile>) -> Vec<Code> {
        let (manifest, mut places) =
            (file.json::<Value>().unwrap_or_default(), ValueFinder::new(file));
        let texts = |key: &'static str| {
            manifest[key]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(name, value)| Some((name, value.as_str()?)))
        };
        let mut code = Vec::new();
        for (name, line) in texts("scripts") {
            let (span, mut facts) = (places.next(name, line), Facts::default());
            self.reading(&mut Memory::default(), &mut facts).shell(line, &|_| span.clone());
            // A build makes scripts that the bundle does not hold.
            facts.scripts.iter_mut().for_each(|script| script.is_anchored = false);
            let trigger = if INSTALL_SCRIPTS.contains(&name.as_str()) {
                Trigger::Install
            } else {
                Trigger::Bundled
            };
            code.push(Code {
                label: name.clone(),
                ..Code::new(trigger, Form::Command(line.to_owned()), file, span, facts)
            });
        }
        let sources =
            ["dependencies", "devDependencies", "optionalDependencies"].into_iter().flat_map(texts);
        let unpinned = sources
            .filter(|(_, source)| is_unpinned_source(source))
            .map(|(name, source)| (source.to_owned(), places.next(name, source)));
        code.push(Code::new(
            Trigger::Bundled,
            Form::Prose,
            file,
            0..0,
            Facts { unpinned: unpinned.collect(), ..Facts::default() },
        ));
        code
    }
}
