//! Findings of `check` that a policy accepts.

use skillcage_grants::PathPattern;
use skillcage_skill::{InputError, Places};

use crate::document::{DeclaredSuppression, LayerFile};
use crate::rule::{Rule, Source};

/// One entry of `suppress`.
#[derive(Clone, Debug)]
pub struct Suppression {
    /// The name of the finding.
    pub rule: String,
    /// Where it is accepted.
    pub paths: PathPattern,
    /// The last day on which it holds, as `YYYY-MM-DD`.
    pub expires: Option<String>,
    /// Where it is written.
    pub source: Source,
}

impl Suppression {
    pub(crate) fn all_in(
        file: &LayerFile,
        declared: &[DeclaredSuppression],
        places: &Places,
    ) -> Result<Vec<Self>, InputError> {
        let names: Vec<_> = declared.iter().map(|one| one.rule.clone()).collect();
        let suppression = |(one, Rule { source, .. }): (&DeclaredSuppression, Rule)| {
            if one.reason.trim().is_empty() {
                return Err(source.error("a suppression needs a reason"));
            } else if !one.expires.as_deref().is_none_or(is_date) {
                return Err(source.error("`expires` must be a date such as 2027-01-31"));
            }
            let paths = PathPattern::new(&places.project, &one.path)
                .map_err(|cause| source.error(cause))?;
            Ok(Self { rule: one.rule.clone(), paths, expires: one.expires.clone(), source })
        };
        declared.iter().zip(file.rules(&["suppress"], &names)).map(suppression).collect()
    }
}

fn is_date(text: &str) -> bool {
    let ranges = [(4, 2000..=9999), (2, 1..=12), (2, 1..=31)];
    let parts: Vec<_> = text.split('-').collect();
    parts.len() == 3
        && parts.iter().zip(ranges).all(|(part, (digits, range))| {
            part.len() == digits && part.parse().is_ok_and(|number: u32| range.contains(&number))
        })
}
