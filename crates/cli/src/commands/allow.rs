//! `skillcage allow`: shows or changes what an agent's everyday commands may do.

use skillcage_engine::policy::{Layer, Request};
use skillcage_engine::{Overrides, Places, Planner, ProjectGrants, read_policy};

use crate::args::AllowArgs;
use crate::status::{FINE, Failure};
use crate::terminal;

pub fn run(args: &AllowArgs) -> Result<u8, Failure> {
    let places = Places::current()?;
    let flags = args.grants.overrides();
    let request = Request::from_flags(&flags, Layer::User, &places);
    // Reading the policy with these flags finds an unknown grant, or one above a ceiling.
    let checked = if args.revoke { Overrides::default() } else { flags };
    let planner = Planner::new(places.clone(), read_policy(&places, &checked)?);
    if args.revoke {
        planner.revoke_for_everyday(&request, args.everywhere)?;
    } else if request != Request::default() {
        planner.grant_for_everyday(&request, args.everywhere)?;
    }
    let granted = terminal::line(&ProjectGrants::here(&places)?.to_string());
    terminal::print(&format!("everyday commands in this project have: {granted}\n"))?;
    Ok(FINE)
}
