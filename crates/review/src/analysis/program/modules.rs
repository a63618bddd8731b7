//! Follows an import into another file of the bundle.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::super::facts::ScriptName;
use super::evaluation::{Evaluation, Frame};
use super::syntax::Program;
use super::value::{ProgramValue, ScopeId};

/// The most modules that are followed for each file that is reported on.
const MAX_MODULES: usize = 64;
const MAX_IMPORT_DEPTH: usize = 6;
const STEPS_PER_BYTE: usize = 8;
const LEAST_STEPS: usize = 20_000;

impl Evaluation<'_, '_> {
    /// Runs the top level of a file in the present scope.
    pub(super) fn run_file(&mut self, program: &Program) {
        self.steps_left += LEAST_STEPS + program.bytes * STEPS_PER_BYTE;
        let scope = self.frame.scope;
        for name in ["self", "module", "exports"] {
            self.scopes[scope].values.insert(name.into(), ProgramValue::of_scope(scope));
        }
        self.evaluate(&program.root);
    }

    /// A name that no file of the bundle has is a library's.
    pub(super) fn import(&mut self, name: &str) -> ProgramValue {
        let modules = &self.definition.modules;
        let relative = if modules.is_dotted {
            let within = name.trim_start_matches('.');
            "../".repeat((name.len() - within.len()).saturating_sub(1)) + &within.replace('.', "/")
        } else {
            // TypeScript names the file that it will be compiled to.
            name.strip_suffix(".js").unwrap_or(name).to_owned()
        };
        // A package imports its own files by their whole names, from any depth.
        let starts: Vec<_> = self
            .folders
            .last()
            .into_iter()
            .flat_map(|dir| dir.ancestors().take(if name.starts_with('.') { 1 } else { 3 }))
            .map(Path::to_owned)
            .collect();
        let may_be_file =
            modules.is_dotted || name.contains(['.', '/']) || modules.endings[0] == ".rb";
        let mut module = ProgramValue::default();
        for start in starts.iter().filter(|_| may_be_file) {
            let paths =
                modules.endings.iter().map(|ending| start.join(format!("{relative}{ending}")));
            let file = paths.into_iter().find_map(|path| self.reading.scope.file_within(&path));
            if let Some(file) = &file {
                module = self.module_at(file);
            }
            let is_package = modules.is_dotted
                && start.starts_with(self.reading.scope.boundary)
                && start.join(&relative).is_dir();
            module.package = is_package.then(|| name.into());
            if file.is_some() || (is_package && name.starts_with('.')) {
                return module;
            } else if is_package {
                break;
            }
        }
        if modules.shares_folder
            && let Some(folder) = starts
                .iter()
                .map(|start| start.join(name.rsplit('/').next().unwrap_or(name)))
                .find(|dir| name.contains('/') && dir.is_dir())
        {
            let scope = self.scopes.open(None);
            self.run_folder(&folder, scope, None);
            return ProgramValue::of_scope(scope);
        }
        let library = name.trim_start_matches("node:");
        let library = if modules.shares_folder {
            library.rsplit('/').next()
        } else {
            library.split('/').next()
        };
        let library = self.of_library(library.unwrap_or_default().into());
        // A folder that has a library's name must not hide that library.
        if module.package.is_some()
            && library.library.as_deref().is_some_and(|name| {
                self.definition.roles.iter().any(|(_, known, _)| {
                    known.split(' ').any(|one| name.split('.').next() == Some(one))
                })
            })
        {
            return library;
        }
        module.add(&library);
        module
    }

    fn module_at(&mut self, file: &Path) -> ProgramValue {
        if self.frame.is_own {
            let (path, span) = (file.display().to_string(), self.line());
            self.reading.facts.scripts.push(ScriptName { path, is_anchored: false, span });
        }
        if let Some(known) = self.modules.get(file) {
            return known.clone();
        }
        let scope = self.scopes.open(None);
        let mut module = ProgramValue::of_scope(scope);
        // Two files may import each other.
        self.modules.insert(file.to_owned(), module.clone());
        self.run_other_file(file, scope);
        for name in ["default", "exports"] {
            module
                .add(&self.scopes.field(&ProgramValue::of_scope(scope), name).unwrap_or_default());
        }
        self.modules.insert(file.to_owned(), module.clone());
        module
    }

    /// Walks the other files of a folder, in a language whose files share their names.
    pub(super) fn run_folder(&mut self, folder: &Path, scope: ScopeId, except: Option<&Path>) {
        let ending = self.definition.modules.endings[0];
        let mut files: Vec<PathBuf> =
            folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.to_string_lossy().ends_with(ending) && Some(&**file) != except);
        files.sort();
        for file in
            files.iter().filter_map(|file| self.reading.scope.file_within(file)).collect::<Vec<_>>()
        {
            if self.modules.insert(file.clone(), ProgramValue::of_scope(scope)).is_none() {
                self.run_other_file(&file, scope);
            }
        }
    }

    /// What it does by itself is reported with that file, and not here.
    fn run_other_file(&mut self, file: &Path, scope: ScopeId) {
        if self.modules.len() > MAX_MODULES || self.folders.len() > MAX_IMPORT_DEPTH {
            return;
        }
        let Some(program) =
            self.reading.scope.programs.of_file(file, self.reading.scope, self.definition)
        else {
            return;
        };
        let own_facts = std::mem::take(self.reading.facts);
        self.folders.push(file.with_file_name(""));
        self.within(Frame { scope, is_own: false, around_methods: None }, |own| {
            own.run_file(&program)
        });
        self.folders.pop();
        *self.reading.facts = own_facts;
    }

    pub(super) fn include(&mut self, module: &ProgramValue) {
        let values = module.fields.iter().flat_map(|scope| &self.scopes[*scope].values);
        let mut values: Vec<_> =
            values.map(|(name, value)| (Rc::clone(name), value.clone())).collect();
        values.sort_by(|one, other| one.0.cmp(&other.0));
        self.steps_left = self.steps_left.saturating_sub(values.len());
        for (name, value) in values.iter().filter(|_| self.steps_left > 0) {
            self.scopes.add_to(self.frame.scope, name, value);
        }
    }
}
