//! Random enforcement rules, kept beside their text so that the checks need not ask the product.

use super::dice::Dice;
use super::truth::{Group, IGNORED_PATTERN, SECOND};
use crate::config::Mode;
use crate::report::Kind;

/// The defaults, as the manual gives them.
pub const ZOMBIE_GRACE: u64 = 15 * SECOND;
pub const ORPHAN_GRACE: u64 = 60 * SECOND;
pub const TERM_GRACE: u64 = 3 * SECOND;
/// Low, so that it is reached.
pub const MAX_ACTIONS_PER_MINUTE: usize = 2;

#[derive(Clone, Debug)]
pub struct Rule {
    pub kinds: Vec<Kind>,
    /// `None` for all of `/lab`.
    pub group: Option<Group>,
    pub name: Option<&'static str>,
    pub after: u64,
    pub app_adopter: bool,
}

impl Rule {
    pub fn random(dice: &mut Dice) -> Self {
        let mut kinds = vec![Kind::Abandoned, Kind::OutputHeld, Kind::Multiplying];
        if dice.percent(30) {
            kinds.remove(dice.below(3) as usize);
        }
        Self {
            kinds,
            group: dice.percent(25).then(|| dice.pick(&Group::ALL)),
            name: dice.percent(70).then(|| dice.pick(&["make", "worker", "worker", "chrome"])),
            after: dice.pick(&[1, 60, 120]) * SECOND,
            app_adopter: dice.percent(60),
        }
    }

    fn text(&self) -> String {
        let kinds: Vec<_> = self.kinds.iter().map(Kind::to_string).collect();
        let cgroup = self.group.map_or("/lab/*".into(), Group::path);
        let name = self.name.map(|name| format!("name = {name:?}")).unwrap_or_default();
        format!(
            "[[enforce.rule]]\naction = 'terminate'\nkinds = {kinds:?}\ncgroup = {cgroup:?}\n\
             {name}\nafter = '{}ns'\napp_adopter = {}\n",
            self.after, self.app_adopter
        )
    }
}

pub fn config(mode: Mode, rules: &[Rule]) -> String {
    let rules: String = rules.iter().map(Rule::text).collect();
    format!(
        "[[ignore]]\nname = {IGNORED_PATTERN:?}\n[enforce]\nmode = '{mode}'\n\
         max_actions_per_minute = {MAX_ACTIONS_PER_MINUTE}\n{rules}"
    )
}
