//! Random enforcement rules, kept beside their text so that the checks need not ask the product.

use super::dice::Dice;
use super::truth::{Group, IGNORED, SECOND};
use crate::config::Config;
use crate::report::Kind;

pub const ZOMBIE_GRACE: u64 = 2 * SECOND;
pub const ORPHAN_GRACE: u64 = 4 * SECOND;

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
            after: dice.pick(&[1, 1, 8]) * SECOND,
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

pub fn config(rules: &[Rule]) -> Config {
    let rules: String = rules.iter().map(Rule::text).collect();
    let text = format!(
        "[observe]\nzombie_grace = '{ZOMBIE_GRACE}ns'\norphan_grace = '{ORPHAN_GRACE}ns'\n\
         [[ignore]]\nname = {IGNORED:?}\n{rules}"
    );
    Config::parse(text.as_bytes(), "simulation.toml").unwrap()
}
