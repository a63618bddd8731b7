//! `/skillcage-approve NAME`: shows what a plugin would start, and asks.

use std::path::PathBuf;

use skillcage_engine::base::real_path;
use skillcage_engine::policy::{Layer, Request};
use skillcage_engine::skill::Plugin;
use skillcage_engine::{Answer, ApprovalStatus, Engine, Error, Owner, Question, in_words};
use skillcage_review::{Checker, Level, Reviewed, Texts};

use super::gate::{Prefix, can_be_confined};
use super::reply::Reply;
use crate::asking::ask;

const MAX_LISTED: usize = 8;

fn listed(items: &[String]) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let shown = items[..items.len() - more].join(", ");
    if more > 0 { format!("{shown} and {more} more") } else { shown }
}

/// `roots` are the plugins that the client has loaded.
pub(super) fn approve(engine: &Engine, name: &str, roots: &[PathBuf]) -> Result<Reply, Error> {
    let places = &engine.places;
    let refused = |notice| Ok(Reply::Approval { is_given: false, notice });
    let mut plugins =
        roots.iter().filter_map(|root| Plugin::loaded_from(&real_path(root), places).ok()?);
    let Some(plugin) = plugins.rfind(|plugin| plugin.name == name) else {
        return refused(format!("no plugin {name} is loaded; give grants at a terminal"));
    };
    let subject = Reviewed::open(&plugin.root.to_string_lossy(), places)?;
    let report = Checker::for_review(places, None)?.review(&subject)?;
    if report.verdict.level == Level::Dangerous {
        return refused(format!("{name} is dangerous; `skillcage review {name}` shows why"));
    }
    let mut parts = plugin.parts();
    parts.retain(|part| can_be_confined(part, Prefix::Available));
    let mut started: Vec<_> = parts.iter().map(ToString::to_string).collect();
    started.dedup();
    let mut text = format!("skillcage: {name} would start, confined: {}.\n", listed(&started));
    if let ApprovalStatus::Changed { files, .. } =
        engine.approval_of(Owner::Plugin(&plugin))?.status
    {
        text += &format!("Changed since you approved it: {}.\n", listed(&files));
    }
    let pin = subject.pin(&report, Layer::User, Request::default(), places)?;
    if pin.grants != Request::default() {
        text += &format!("It keeps its grants, to {}.\n", in_words(&pin.grants));
    }
    if ask(engine, name, &Question::new(&(text + "Approve this version?")))? == Answer::No {
        return refused(format!("{name} is not approved"));
    }
    Texts::of(&subject.root)?.keep(&pin, places)?;
    let _always_counts = engine.approve(Layer::User, pin)?;
    Ok(Reply::Approval { is_given: true, notice: format!("{name} is approved") })
}
