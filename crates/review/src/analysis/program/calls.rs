//! What is remembered of the calls of a program's own functions.

use super::syntax::Function;
use super::value::{Closure, ProgramValue};
use std::collections::HashMap;
use std::rc::Rc;

/// What is known of the calls so far.
#[derive(Default)]
pub(super) struct Calls {
    pub walks: HashMap<*const Function, Walks>,
    pub declared: Vec<Closure>,
    /// The callbacks that were given together with a name, by that name.
    pub listeners: HashMap<String, ProgramValue>,
    /// How often data that matters has reached a variable that functions share.
    pub shared_changes: usize,
}

impl Calls {
    pub(super) fn note_declared(&mut self, closure: &Closure) {
        self.walks.entry(Rc::as_ptr(&closure.function)).or_insert_with(|| {
            self.declared.extend(Some(closure).filter(|closure| closure.is_own).cloned());
            Walks::default()
        });
    }

    pub(super) fn note_shared_change(&mut self) {
        self.shared_changes += 1;
    }
}

#[derive(Default)]
pub(super) struct Walks {
    /// The result of each walk, by a hash of the arguments and of the shared data.
    pub results: HashMap<u64, ProgramValue>,
    /// All results together.
    pub any_result: ProgramValue,
    pub is_running: bool,
}
