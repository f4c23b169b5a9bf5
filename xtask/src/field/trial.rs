//! Runs the set-ups side by side under one daemon, and gathers what it says.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reaper_sandbox::{Cgroup, Hierarchies};
use serde_json::Value;

use super::alerts::{Alerts, Labels, free_address};
use super::container::{Progress, Running, scope_of};
use super::daemon::Daemon;
use super::setup::Setup;
use super::sightings::Sightings;
use super::verdict::Verdict;
use crate::cluster::{catch_interrupts, is_interrupted, wait_for};

const MAX_TASKS: u32 = 16_384;
/// One set-up starts in each, so that two cores can keep up.
const TICK: Duration = Duration::from_millis(600);
/// So an orphan has its rule well before its grace is over.
const LOOKS_PER_GRACE: u32 = 4;

pub struct Trial<'a> {
    pub reaper: &'a Path,
    pub image: &'a Path,
    /// For what is kept.
    pub folder: &'a Path,
    pub grace: Duration,
}

/// By the name of each set-up's cgroup.
struct Seen(BTreeMap<String, Sightings>);

impl Trial<'_> {
    pub fn run<'s>(&self, setups: &[&'s Setup]) -> Result<Vec<Verdict<'s>>> {
        catch_interrupts()?;
        let cgroup = Cgroup::new(Hierarchies::All, MAX_TASKS)?;
        let address = free_address()?;
        let mut daemon = Daemon::start(self, &cgroup, address)?;
        let alerts = Alerts::start(self, address)?;
        let mut seen = Seen(setups.iter().map(|it| (scope_of(it), Sightings::default())).collect());
        let (mut waiting, mut running) = (setups.iter(), Vec::new());
        let (mut broken, mut last_look) = (BTreeMap::new(), Instant::now());
        let expected = self.grace * 17 + TICK * setups.len() as u32;
        eprintln!("running {} set-ups for about {} min", setups.len(), expected.as_secs() / 60 + 1);
        while waiting.len() + running.len() > 0 {
            ensure!(!is_interrupted(), "interrupted");
            if let Some(setup) = waiting.next() {
                running.push(Running::start(setup, self, &cgroup)?);
            }
            for mut one in std::mem::take(&mut running) {
                match one.advance().with_context(|| format!("in {}", one.setup.name))? {
                    Progress::Going => running.push(one),
                    Progress::Over => {}
                    Progress::Broken(why) => {
                        eprintln!("{} is broken: {why}", one.setup.name);
                        broken.insert(&one.setup.name, why);
                    }
                }
            }
            if last_look.elapsed() > self.grace / LOOKS_PER_GRACE {
                seen.look(&mut daemon)?;
                last_look = Instant::now();
            }
            thread::sleep(TICK);
        }
        // The last stop may be an incident, which takes a review to be found.
        thread::sleep(Duration::from_secs(3));
        wait_for("a last answer", || seen.look(&mut daemon)?.context("the daemon is silent"))?;
        daemon.watched_findings()?.iter().try_for_each(|finding| seen.note_finding(finding))?;
        for action in daemon.actions()? {
            let sightings = seen.about(&action).context("an action is outside every set-up")?;
            sightings.note_action(action);
        }
        alerts.fired()?.iter().for_each(|labels| seen.note_alert(labels));
        let judge = |setup: &&'s Setup| {
            let sightings = &seen.0[&scope_of(setup)];
            sightings.save(&self.folder.join(&setup.name))?;
            Ok(Verdict::new(setup, sightings, broken.remove(&setup.name)))
        };
        setups.iter().map(judge).collect()
    }
}

impl Seen {
    /// `None` if the daemon did not answer.
    fn look(&mut self, daemon: &mut Daemon) -> Result<Option<()>> {
        let Some(status) = daemon.status()? else { return Ok(None) };
        let list = |key: &str| status[key].as_array().into_iter().flatten();
        list("findings").chain(list("resolved")).try_for_each(|it| self.note_finding(it))?;
        // A rule selects a tree by its root, and each root is an orphan.
        daemon.name(list("orphans").filter_map(|orphan| orphan["name"].as_str())).map(Some)
    }

    /// One that is about no set-up is about the machine's own limits, and is not scored.
    fn note_finding(&mut self, finding: &Value) -> Result<()> {
        self.about(finding).map_or(Ok(()), |sightings| sightings.note_finding(finding))
    }

    /// It has the cgroup, or for a container the start of its id.
    fn note_alert(&mut self, labels: &Labels) {
        let is_about = |scope: &str| {
            labels.get("cgroup").is_some_and(|cgroup| cgroup.contains(scope))
                || labels.get("container").is_some_and(|id| scope.contains(id))
        };
        match self.0.iter_mut().find(|(scope, _)| is_about(scope)) {
            Some((_, sightings)) => sightings.alerts.extend(labels.get("alertname").cloned()),
            None => eprintln!("an alert is about no set-up: {labels:?}"),
        }
    }

    fn about(&mut self, report: &Value) -> Option<&mut Sightings> {
        let scope = report["cgroup"].as_str()?.split('/').find(|it| self.0.contains_key(*it))?;
        self.0.get_mut(scope)
    }
}
