//! Asks a person about a write that a live call is not granted, while the call waits.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use skillcage_base::Places;
use skillcage_changes::{LiveFiles, Permission};
use skillcage_files::{FileRefusal, Operation, Performed, RealFiles};
use skillcage_grants::{Attempt, Denial, FileReason, Kind};
use skillcage_policy::Request;

use crate::globs::stored_glob;
use crate::network::Requests;
use crate::notes::routine::is_routine;
use crate::project_grants::EDITING_GRANTS;
use crate::questions::{MAX_QUESTIONS, Question};
use crate::summary::shown_path;

/// What has been asked in one call. It is locked while a question stands.
pub(crate) type Asked = Arc<Mutex<HashSet<Permission>>>;

/// The real files, for one line.
pub(crate) struct AskingFiles {
    pub files: LiveFiles,
    pub requests: Arc<Requests>,
    pub asked: Asked,
}

impl RealFiles for AskingFiles {
    fn perform(&self, operation: &Operation) -> Result<Performed, FileRefusal> {
        let mut tried = HashSet::new();
        loop {
            let refusal = match self.files.perform(operation) {
                Err(refusal) if self.requests.has_person() => refusal,
                result => return result,
            };
            let FileRefusal::Denied(denial @ Denial::Write { path, reason }) = &refusal else {
                return Err(refusal);
            };
            let is_probe = is_routine(
                &Attempt { denial: denial.clone(), argv: Vec::new() },
                &self.requests.places.home,
            );
            let question = self.question(operation, Path::new(path), reason).filter(|_| !is_probe);
            let Some((permission, request, question)) =
                question.filter(|(permission, ..)| tried.insert(permission.clone()))
            else {
                return Err(refusal);
            };
            // Another line may have had the same question answered meanwhile, so the write is tried again either way.
            let mut asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
            if asked.len() < MAX_QUESTIONS
                && asked.insert(permission.clone())
                && self.requests.ask_to_grant(&question, request.clone())
            {
                if request.grants.iter().any(|name| name == "git-write") {
                    self.files.permit(&Permission::Git);
                }
                self.files.permit(&permission);
            }
        }
    }
}

impl AskingFiles {
    /// `None` if no answer could allow it.
    fn question(
        &self,
        operation: &Operation,
        path: &Path,
        reason: &FileReason,
    ) -> Option<(Permission, Request, Question)> {
        let Requests { places, asker: skill, is_everyday, .. } = &*self.requests;
        let named = |name: &str| Request::named(&[name]);
        let editing = Request::named(&EDITING_GRANTS);
        let wish = format!(
            "skillcage: {skill} wants to {} {}",
            verb(operation, path),
            shown_path(path, places)
        );
        let one_path = Request { write: vec![stored_glob(path, places)], ..Request::default() };
        let (permission, request, text) = match reason {
            FileReason::Objection(words) => {
                let can_agree = self.files.can_be_agreed_to(words)
                    && self.requests.can_apply(path, Kind::Protected);
                let text = format!("{wish}, and no grant covers that: {words}. Allow it?");
                return can_agree.then(|| {
                    (Permission::Objection(words.clone()), Request::default(), Question::new(&text))
                });
            }
            FileReason::GitData | FileReason::NotApplied | FileReason::Cache
                if *is_everyday
                    && (path.starts_with(&places.project) || *reason == FileReason::GitData)
                    && self.requests.can_grant(&editing) =>
            {
                let text = format!(
                    "{wish}. `skillcage undo` takes back what it does. Let the model's commands change this project's files, and commit?"
                );
                (Permission::Project, editing, text)
            }
            FileReason::GitData => {
                let text = format!(
                    "skillcage: {skill} wants to change git's data. Let it stage, commit and move branches?"
                );
                (Permission::Git, named("git-write"), text)
            }
            FileReason::NotApplied | FileReason::Cache
                if path.starts_with(&places.project)
                    && self.requests.can_grant(&named("project-write")) =>
            {
                let text = format!(
                    "{wish}. `skillcage undo` takes back what it does. Let it change the project's files?"
                );
                (Permission::Project, named("project-write"), text)
            }
            FileReason::NotApplied => {
                (Permission::Path(path.to_owned()), one_path, format!("{wish}. Allow that?"))
            }
            FileReason::NotGranted if is_new_in_home(path, places) => {
                (Permission::Path(path.to_owned()), one_path, format!("{wish}. Allow that?"))
            }
            _ => return None,
        };
        self.requests
            .can_grant(&request)
            .then(|| (permission, request, Question::new(&text).with_always()))
    }
}

fn is_new_in_home(path: &Path, places: &Places) -> bool {
    path.starts_with(&places.home)
        && path.symlink_metadata().is_err()
        && path.parent().is_some_and(Path::is_dir)
}

fn verb(operation: &Operation, path: &Path) -> &'static str {
    match operation {
        Operation::RemoveFile { .. } | Operation::RemoveDir { .. } => "remove",
        Operation::Rename { from, .. } if path.starts_with(&**from) => "move",
        _ if path.symlink_metadata().is_err() => "create",
        _ => "change",
    }
}
