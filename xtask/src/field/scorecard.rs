//! The scorecard, how it differs from the committed one, and the pass mark.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::setup::Setup;
use super::verdict::{Grade, Verdict};
use crate::shell;

const COMMITTED: &str = "tests/field/scorecard.txt";
/// One healthy set-up in this many may get `info`.
const HEALTHY_PER_INFO: usize = 15;

pub fn print(verdicts: &[Verdict]) -> Result<()> {
    let mut sorted: Vec<_> = verdicts.iter().collect();
    sorted.sort_by_key(|verdict| verdict.setup.leak.is_some());
    for Verdict { setup, grade, words, .. } in sorted {
        print!("{}", line(&setup.name, words));
        if !matches!(grade, Grade::Silent | Grade::Found) {
            let case = setup.case.as_ref().map_or(String::new(), |case| format!(" ({case})"));
            println!("    {}{case}", setup.shows);
        }
    }
    let committed = committed()?;
    let was = |verdict: &Verdict| committed.get(&verdict.setup.name).map_or("new", String::as_str);
    let changed: Vec<_> = verdicts.iter().filter(|it| was(it) != it.words).collect();
    println!("\n{} changed from {COMMITTED}", changed.len());
    for verdict in changed {
        print!("{}", line(&verdict.setup.name, &format!("{} -> {}", was(verdict), verdict.words)));
    }
    Ok(())
}

/// A set-up that did not run, or was broken, keeps its line.
pub fn update(verdicts: &[Verdict], all: &[Setup]) -> Result<()> {
    let mut card = committed()?;
    let sound = verdicts.iter().filter(|verdict| verdict.grade != Grade::Broken);
    card.extend(sound.map(|verdict| (verdict.setup.name.clone(), verdict.words.clone())));
    let lines = all.iter().filter_map(|setup| Some(line(&setup.name, card.get(&setup.name)?)));
    Ok(fs::write(shell::root().join(COMMITTED), lines.collect::<String>())?)
}

pub fn hold_to_the_pass_mark(verdicts: &[Verdict], is_whole: bool) -> Result<()> {
    let count = |grade| verdicts.iter().filter(|verdict| verdict.grade == grade).count();
    let healthy = verdicts.iter().filter(|verdict| verdict.setup.leak.is_none()).count();
    // A part may happen to hold one of the few.
    let allowed =
        if is_whole { healthy / HEALTHY_PER_INFO } else { healthy.div_ceil(HEALTHY_PER_INFO) };
    let [silent, info, wrong] = [Grade::Silent, Grade::Info, Grade::Wrong].map(count);
    let [found, missed, broken] = [Grade::Found, Grade::Missed, Grade::Broken].map(count);
    println!("healthy: {silent} silent, {info} info ({allowed} allowed), {wrong} wrong");
    let alerted = verdicts.iter().filter(|it| it.grade == Grade::Found && it.has_alert).count();
    println!("leaks: {found} found ({alerted} with an alert), {missed} missed\nbroken: {broken}");
    ensure!(alerted * 2 >= found || !is_whole, "most leaks fired no alert");
    ensure!(wrong + missed + broken == 0 && info <= allowed, "the pass mark is missed");
    Ok(())
}

fn line(name: &str, words: &str) -> String {
    format!("{name:<31} {words}\n")
}

fn committed() -> Result<BTreeMap<String, String>> {
    let text = fs::read_to_string(shell::root().join(COMMITTED)).context(COMMITTED)?;
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    Ok(lines.map(|(name, words)| (name.into(), words.trim().into())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_allows_one_info_in_fifteen_and_nothing_worse() {
        let setup = Setup::default();
        let passes = |silent, other| {
            let grades = std::iter::repeat_n(Grade::Silent, silent).chain([other]);
            let verdict =
                |grade| Verdict { setup: &setup, grade, has_alert: false, words: String::new() };
            hold_to_the_pass_mark(&grades.map(verdict).collect::<Vec<_>>(), true).is_ok()
        };
        assert!(passes(14, Grade::Info) && !passes(13, Grade::Info));
        assert!([Grade::Wrong, Grade::Missed, Grade::Broken].iter().all(|&it| !passes(99, it)));
    }
}
