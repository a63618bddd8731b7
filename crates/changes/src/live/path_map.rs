//! A map from paths that compares their bytes. `Path` compares name by name, which is many times slower.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

/// Each folder comes before what is in it. Paths must be spelled without `.` or repeated slashes.
pub(super) struct PathMap<T>(BTreeMap<OsString, T>);

impl<T> PathMap<T> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(super) fn get(&self, path: &Path) -> Option<&T> {
        self.0.get(path.as_os_str())
    }

    pub(super) fn get_mut(&mut self, path: &Path) -> Option<&mut T> {
        self.0.get_mut(path.as_os_str())
    }

    pub(super) fn contains_key(&self, path: &Path) -> bool {
        self.0.contains_key(path.as_os_str())
    }

    pub(super) fn insert(&mut self, path: impl Into<OsString>, value: T) -> Option<T> {
        self.0.insert(path.into(), value)
    }

    pub(super) fn remove(&mut self, path: &Path) -> Option<T> {
        self.0.remove(path.as_os_str())
    }

    pub(super) fn values(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.0.values()
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }
}
