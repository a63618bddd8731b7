//! The tables of each language whose data is followed.

mod go;
mod javascript;
mod powershell;
mod python;
mod ruby;

pub(super) use go::GO;
pub(super) use javascript::JAVASCRIPT;
pub(super) use powershell::POWERSHELL;
pub(super) use python::PYTHON;
pub(super) use ruby::RUBY;

#[cfg(test)]
pub(super) static ALL: [&super::definition::Definition; 5] =
    [&GO, &JAVASCRIPT, &POWERSHELL, &PYTHON, &RUBY];
