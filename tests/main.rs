//! Drives the real binary on the real kernel, in scratch directories with planted canaries.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod adding;
mod applying;
mod approvals;
mod audit;
mod authoring;
mod changes;
mod check;
mod check_rules;
mod clients;
mod commands;
mod dangers;
mod git_changes;
mod granted_requests;
mod harness;
mod helpers;
mod hooks;
mod inputs;
mod installing;
mod leaks;
mod lifetime;
mod network;
mod notes;
mod online;
mod processes;
mod programs;
mod proxy;
mod reading;
mod rendering;
mod run_time_rules;
mod single_sources;
mod stored_state;
mod streams;
mod stress;
mod validators;
mod writing;
