//! Makes the finding for each limit, and raises the severity of the leak that causes it.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::super::finding::{Subject, id_of};
use super::super::{Coverage, Finding, Model, Tally, WorkloadView};
use super::growth::{self, Forecast, Grower};
use super::holders::{Covers, Holders};
use super::limit::LimitState;
use super::sharing::Signs;
use super::{Gauge, Pressure, setting};
use crate::finding::{FarForecast, Leak, Outlook, PidPressure, PidUsers};
use crate::ids::WorkloadId;
use crate::lineage::Process;
use crate::program::Names;
use crate::report::{Evidence, Kind, Severity};
use crate::workload::is_within;
use crate::workload::limits::{HostLimits, Limit, LimitKey};

/// Past this, the refusals of limits that have no process left are forgotten.
const MAX_EMPTY: usize = 1024;
const WARN_WITHIN: Duration = Duration::from_secs(86_400);
const AN_HOUR: Duration = Duration::from_secs(3600);
const CRITICAL_WITHIN: Duration = Duration::from_secs(900);

/// One limit in one review.
struct Review<'a> {
    model: &'a Model,
    gauges: &'a FxHashMap<WorkloadId, Gauge>,
    /// The workloads under it that have a process.
    members: &'a [WorkloadId],
    /// Their findings that can fill a limit, with their places among all findings.
    leaks: Vec<(usize, &'a Finding)>,
}

struct Verdict {
    /// As it is now.
    limit: Limit,
    outlook: Outlook,
    holders: Holders,
    /// The holders have gone since.
    is_past: bool,
    burst: Option<f64>,
    /// Those who get its time to refusal.
    heading: Vec<WorkloadId>,
}

impl Pressure {
    pub(in super::super) fn find(&mut self, model: &Model, findings: &mut Vec<Finding>) {
        let mut leaks: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (index, finding) in findings.iter().enumerate() {
            if finding.facts.kind().properties().fills_limit {
                leaks.entry(finding.workload).or_default().push((index, finding));
            }
        }
        let (members, growers) = self.members_and_growers(model, &leaks);
        let mut growers_of: FxHashMap<_, Vec<_>> = FxHashMap::default();
        growers.iter().for_each(|one| growers_of.entry(one.workload).or_default().push(one));
        let (mut verdicts, has_room) = (Vec::new(), self.limits.len() < members.len() + MAX_EMPTY);
        self.held_back.clear();
        self.limits.retain(|key, state| {
            state.forget_the_past(model.now);
            let members = members.get(key).map_or(&[][..], Vec::as_slice);
            let leaks = members.iter().filter_map(|id| leaks.get(id)).flatten().copied().collect();
            let growers = members.iter().filter_map(|id| growers_of.get(id)).flatten().copied();
            let review = Review { model, gauges: &self.gauges, members, leaks };
            let verdict = review.judge(state, growers.collect());
            if verdict.as_ref().is_some_and(Verdict::refuses_several_tenants) {
                self.held_back.extend(members);
            }
            verdicts.extend(verdict);
            // A container that is started again under the same path carries on its run.
            !members.is_empty() || (state.refusals.is_some() && has_room)
        });
        // A workload that heads for several limits stops at the first.
        verdicts.sort_by_key(|verdict| verdict.outlook.time_to_refusal().unwrap_or(Duration::MAX));
        let places: FxHashMap<_, _> = match verdicts.is_empty() {
            true => FxHashMap::default(),
            false => (0..).zip(&*findings).map(|(at, one)| (one.facts.id.clone(), at)).collect(),
        };
        for verdict in verdicts {
            let gauge = self.gauges.get(&verdict.holders.workload);
            let has_a_sooner = gauge.is_some_and(|gauge| gauge.time_to_refusal.is_some());
            if !(has_a_sooner && matches!(verdict.outlook, Outlook::Forecast { .. })) {
                let is_hidden = verdict.is_hidden(model);
                self.limits
                    .entry(verdict.limit.key())
                    .and_modify(|state| state.is_hidden = is_hidden);
                self.point_gauges_at(&verdict, is_hidden);
                let cause = verdict.holders.users.cause().and_then(|id| places.get(id)).copied();
                if !is_hidden {
                    verdict.add_to(model, self.host, findings, cause);
                }
            }
        }
        for refused in self.refused.values_mut() {
            refused.judge(self.limits.get(&refused.limit));
        }
    }

    fn members_and_growers(
        &mut self,
        model: &Model,
        leaks: &FxHashMap<WorkloadId, Vec<(usize, &Finding)>>,
    ) -> (BTreeMap<LimitKey, Vec<WorkloadId>>, Vec<Grower>) {
        let mut sighted: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (key, state) in &self.limits {
            state.sighted_members.iter().for_each(|&id| sighted.entry(id).or_default().push(key));
        }
        let (mut members, mut growers) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for id in model.workloads.iter().map(|workload| workload.id) {
            let Some(gauge) = self.gauges.get_mut(&id) else { continue };
            gauge.time_to_refusal = None;
            if model.census.of(id).is_none() {
                continue;
            }
            let keys = gauge.limits.iter().chain(sighted.remove(&id).unwrap_or_default());
            let limits: Vec<_> =
                keys.filter_map(|key| Some(&self.limits.get(key)?.limit)).collect();
            limits.iter().for_each(|limit| members.entry(limit.key()).or_default().push(id));
            if let Some(limit) = growth::tightest_for_most(&limits, gauge.tasks) {
                gauge.limit = limit.clone();
            }
            let own = leaks.get(&id).map_or(&[][..], Vec::as_slice);
            growers.extend(growth::of_workload(model, (id, gauge), &limits, own));
        }
        (members, growers)
    }

    fn point_gauges_at(&mut self, verdict: &Verdict, is_hidden: bool) {
        let Some(time) = verdict.outlook.time_to_refusal() else { return };
        for id in &verdict.heading {
            if let Some(gauge) = self.gauges.get_mut(id).filter(|it| it.time_to_refusal.is_none()) {
                (gauge.time_to_refusal, gauge.is_hidden) = (Some(time), is_hidden);
                gauge.limit = verdict.limit.clone();
            }
        }
    }
}

impl Review<'_> {
    /// `growers` are the members', whichever limit they head for.
    fn judge(&self, state: &mut LimitState, mut growers: Vec<&Grower>) -> Option<Verdict> {
        let (model, key, all) = (self.model, state.limit.key(), growers.len());
        growers.retain(|grower| grower.limit == key);
        let signs = Signs { gauges: self.gauges, leaks: &self.leaks, growers: &growers };
        state.note_tenants(model, self.members, signs);
        self.sample_holders(state);
        self.judge_old_refusals(state);
        let is_harmless =
            state.limit.used() < 0.5 && growth::has_harmless_growth(model, &self.leaks);
        let is_alone = growers.len() == all && !is_harmless;
        let forecast = growth::forecast(model, state, &growers, self.members.len(), is_alone);
        // The kernel keeps no count of what these limits refuse.
        let is_full = state.limit.cgroup.is_none() && state.limit.free() == 0;
        if state.refusals.is_some() {
            return self.refused(state, forecast);
        }
        if self.members.is_empty() {
            return None;
        }
        if is_full {
            return Some(self.verdict(state, Outlook::Full, self.holders_now(state)?, None));
        }
        let soon = forecast.and_then(|forecast| self.forecast(state, &growers, forecast));
        let is_due = |it: &Verdict| it.outlook.time_to_refusal() < Some(AN_HOUR);
        let is_one_look = model.coverage != Coverage::Continuous;
        if is_one_look && state.old_refusals > 0 && !soon.as_ref().is_some_and(is_due) {
            let outlook = Outlook::RefusedEarlier { count: state.old_refusals };
            let holders = Holders::of(model, &state.limit, self.members)?.without_blame();
            return Some(self.verdict(state, outlook, holders, None));
        }
        soon
    }

    /// The holders can be gone by the time that a refusal to somebody else is heard of.
    fn sample_holders(&self, state: &mut LimitState) {
        let Limit { current, .. } = state.limit;
        let pause = if state.limit.used() >= 0.8 { 1 } else { 10 };
        let is_due = state.holders.as_ref().is_none_or(|last| {
            last.limit.current != current && (self.model.now - last.at).as_secs() >= pause
        });
        if state.limit.used() >= 0.5 && state.refusals.is_none() && is_due {
            state.holders_among(self.model, self.members).inspect(|it| state.offer(it.clone()));
        } else if let Some(last) = state.holders.as_mut().filter(|it| it.limit.current == current) {
            last.at = self.model.now;
        }
    }

    /// They are taken as recent if their cause is still there.
    fn judge_old_refusals(&self, state: &mut LimitState) {
        let model = self.model;
        let is_early =
            model.now - model.started < model.config.observe.zombie_grace + Duration::from_secs(10);
        if state.old_refusals == 0 || !(is_early || model.coverage != Coverage::Continuous) {
            return;
        }
        let is_leak = |(_, it): &&(usize, &Finding)| it.facts.severity > Severity::Info;
        let leaked = self.leaks.iter().filter(is_leak).map(|(_, finding)| finding.leaks.tasks());
        if state.limit.used() >= 0.95 || state.limit.share(leaked.sum()) >= 0.2 {
            let count = std::mem::take(&mut state.old_refusals);
            state.add_refusals(count, None, model.now);
            state.refusals.iter_mut().for_each(|run| run.since = None);
        }
    }

    fn refused(&self, state: &mut LimitState, forecast: Option<Forecast>) -> Option<Verdict> {
        let (model, run) = (self.model, state.refusals?);
        let has_news = std::mem::take(&mut state.has_news);
        if self.members.is_empty() && !has_news {
            return None;
        }
        let earlier = match has_news {
            true => state.recent_holders(model.now).cloned().or(state.blamed.take()),
            false => state.blamed.take(),
        };
        let now = self.holders_now(state);
        let is_still_so = |now: &Holders| {
            earlier.as_ref().is_none_or(|earlier| {
                let is_as_full = state.limit.current * 10 >= earlier.limit.current * 9;
                let is_same = now.culprit.as_ref().map(|it| &it.name)
                    == earlier.culprit.as_ref().map(|it| &it.name);
                // A burst can come and go between the reading and the census.
                let is_newer = has_news && now.users != PidUsers::Unknown;
                is_as_full && (is_newer || is_same || earlier.users == PidUsers::Unknown)
            })
        };
        let (now, is_past) = match now.filter(is_still_so) {
            Some(now) => (now, false),
            None => (earlier?, true),
        };
        state.blamed = Some(now.clone());
        let since = run.since.map(|at| model.calendar.timestamp(at));
        // At the limit the floor stops rising, and what it falls behind by is no burst.
        let burst = forecast.and_then(|forecast| burst_of(&forecast, 4.0)).filter(|_| !is_past);
        let outlook = Outlook::Refused { count: run.count, since };
        Some(Verdict { is_past, ..self.verdict(state, outlook, now, burst) })
    }

    fn forecast(
        &self,
        state: &LimitState,
        growers: &[&Grower],
        forecast: Forecast,
    ) -> Option<Verdict> {
        let (model, limit) = (self.model, &state.limit);
        let fastest = growers.iter().max_by(|a, b| a.rise.rate.total_cmp(&b.rise.rate));
        let cause = fastest.and_then(|it| self.leaks.iter().find(|(at, _)| Some(*at) == it.cause));
        let holders = match (cause, fastest) {
            (Some((_, cause)), _) => Holders::of_leak(model, limit, cause),
            // Whoever grows is to blame, however much the others hold.
            (None, Some(fastest)) => Holders::of_workload(model, limit, fastest.workload)?,
            (None, None) => self.holders_now(state)?,
        };
        let outlook =
            Outlook::Forecast { time: forecast.time, tasks_per_second: Some(forecast.growth.rate) };
        let mut verdict = self.verdict(state, outlook, holders, burst_of(&forecast, 1.0));
        // A trickle is not to blame for what a flood under the same limit does.
        let matters =
            |one: &&&Grower| fastest.is_some_and(|it| one.rise.rate * 5.0 >= it.rise.rate);
        for grower in growers.iter().filter(matters) {
            if !verdict.heading.contains(&grower.workload) {
                verdict.heading.push(grower.workload);
            }
        }
        if !growers.is_empty() {
            verdict.holders.top = state.top_holders(model, self.members, &verdict.heading);
        }
        Some(verdict)
    }

    fn holders_now(&self, state: &LimitState) -> Option<Holders> {
        let (model, limit) = (self.model, &state.limit);
        let holders = state.holders_among(model, self.members)?;
        let mut covers = Covers::new(model, limit);
        let leaks = self.leaks.iter().map(|&(_, finding)| finding).filter(|finding| {
            let example = finding.members().last().and_then(|key| model.table.get(key));
            holders.is_explained_by(finding) && example.is_none_or(|one| covers.covers(one))
        });
        let cause =
            leaks.max_by_key(|it| (it.facts.evidence > Evidence::Guessed, it.leaks.tasks()));
        let Some(cause) = cause else { return Some(holders) };
        Some(Holders { top: holders.top, ..Holders::of_leak(model, limit, cause) })
    }

    fn verdict(
        &self,
        state: &LimitState,
        outlook: Outlook,
        holders: Holders,
        burst: Option<f64>,
    ) -> Verdict {
        let heading = vec![holders.workload];
        Verdict { limit: state.limit.clone(), outlook, holders, is_past: false, burst, heading }
    }
}

/// Only one that is well above so many of the leak's own steps.
fn burst_of(Forecast { growth, .. }: &Forecast, steps: f64) -> Option<f64> {
    (growth.burst > growth.rate * (growth.period * steps + 1.0) + 2.0).then_some(growth.burst)
}

impl Verdict {
    /// `None` if it is not worth a finding of its own.
    fn severity(&self) -> Option<Severity> {
        let used = self.limit.used();
        match self.outlook {
            Outlook::Refused { .. } | Outlook::Full => Some(Severity::Critical),
            Outlook::RefusedEarlier { .. } => Some(Severity::Info),
            Outlook::Forecast { time, .. } if time < CRITICAL_WITHIN => Some(Severity::Critical),
            Outlook::Forecast { time, .. } if time < AN_HOUR && used >= 0.5 => {
                Some(Severity::Critical)
            }
            Outlook::Forecast { time, .. } if time < AN_HOUR => Some(Severity::Warning),
            Outlook::Forecast { time, .. } => {
                (time < WARN_WITHIN && used >= 0.1).then_some(Severity::Warning)
            }
        }
    }

    fn refuses_several_tenants(&self) -> bool {
        !self.holders.top.is_empty()
            && matches!(self.outlook, Outlook::Refused { .. } | Outlook::Full)
    }

    fn culprit<'a>(&self, model: &'a Model) -> Option<&'a Process> {
        let (pid, tally) =
            (self.holders.culprit.as_ref()?.pid, model.census.of(self.holders.workload)?);
        tally.live.iter().filter_map(|&key| model.table.get(key)).find(|process| process.pid == pid)
    }

    /// An entry for one tenant does not hide what it does to the others.
    fn is_hidden(&self, model: &Model) -> bool {
        let name = self.holders.culprit.as_ref().map(|culprit| Names::only(&culprit.name));
        let hides = |workload| model.hides(workload, Kind::PidPressure, self.culprit(model), name);
        !self.refuses_several_tenants()
            && model.workloads.get(self.holders.workload).is_some_and(hides)
    }

    /// `cause` is the place in `findings` of the one whose processes hold the PIDs.
    fn add_to(
        self,
        model: &Model,
        host: HostLimits,
        findings: &mut Vec<Finding>,
        cause: Option<usize>,
    ) {
        let Some(workload) = model.workloads.get(self.holders.workload) else { return };
        let user = self.culprit(model).and_then(|culprit| model.user_of(culprit));
        let cause = cause.filter(|_| !self.is_past).map(|index| &mut findings[index].facts);
        let Some(severity) = self.severity() else {
            let time = self.outlook.time_to_refusal().filter(|&time| time < WARN_WITHIN);
            if let Some((cause, time)) = cause.zip(time) {
                cause.forecast = Some(FarForecast { time, limit: self.limit });
            }
            return;
        };
        if let Some(cause) = cause {
            cause.severity = cause.severity.max(severity);
        }
        let evidence = match (model.coverage, &self.outlook) {
            (Coverage::Continuous, _) => Evidence::Witnessed,
            (_, Outlook::Forecast { .. }) => Evidence::Guessed,
            _ => Evidence::Proven,
        };
        let Self { holders, outlook, is_past, burst, limit, .. } = self;
        let leak = Leak::PidPressure(PidPressure {
            setting: setting::of(&limit, host, workload),
            limit: holders.limit,
            outlook,
            users: holders.users,
            tasks: holders.tasks,
            workloads: holders.workloads,
            is_past,
            burst,
            runtime: workload.runtime(),
            holders: holders.top,
        });
        let view = WorkloadView { model, workload, tally: &Tally::default() };
        let finding = findings.push_mut(Finding::new(view, leak, Subject::Workload, evidence));
        let place = limit.cgroup.as_deref().map_or_else(|| limit.key().place(), Into::into);
        finding.set_id(id_of(&place, Kind::PidPressure, ""));
        let facts = &mut finding.facts;
        // No one session is to blame for what each has left.
        let is_watched =
            model.workloads.scope_filter().is_none_or(|scope| is_within(&place, &scope));
        // A pod's containers and their restarts have one owner, who knows the pod by its name.
        let is_of_pod = workload.pod().is_some()
            && workload.cgroup.rsplit_once('/').is_some_and(|(pod, _)| pod == place);
        if holders.workloads > 2 && limit.cgroup.is_some() && is_watched && !is_of_pod {
            facts.workload = place
                .rsplit('/')
                .next()
                .filter(|it| it.ends_with(".slice"))
                .unwrap_or(&place)
                .into();
            let slice_user = workload
                .user
                .as_ref()
                .filter(|user| place.ends_with(&format!("/user-{}.slice", user.uid)));
            facts.user = slice_user.map(ToString::to_string);
            if let Some(user) = slice_user.and_then(|user| user.name.as_ref()) {
                facts.workload = format!("{user}/{}", facts.workload);
            }
            facts.cgroup = place;
            facts.owner = None;
        }
        facts.user = user.map(|user| user.to_string()).or(facts.user.take());
        facts.severity = severity;
        facts.count = holders.count;
        facts.pids = holders.pids;
        facts.culprit = holders.culprit;
        facts.at_fault = holders.at_fault;
        facts.origins = holders.origins;
        facts.ports = holders.ports;
    }
}
