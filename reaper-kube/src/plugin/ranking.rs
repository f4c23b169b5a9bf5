//! Folds the nodes' answers into one entry for each owner.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use reaper_core::report::{Finding, Owner, RecentReparents, Severity, Status};
use reaper_core::workload::is_within;
use reaper_core::workload::names::SANDBOX;
use serde::Serialize;

use crate::pod::ApiPod;

#[derive(Default)]
pub struct Ranking {
    /// By namespace and name, with each one's owner. `None` if everything is wanted.
    wanted: Option<HashMap<(String, String), Option<Owner>>>,
    groups: BTreeMap<String, Group>,
    /// Limits that the wanted pods are under, and that others have filled.
    pub shared_limits: Vec<Placed>,
    /// With the nodes that said it.
    pub notes: BTreeMap<String, Vec<String>>,
    pub is_incomplete: bool,
}

#[derive(Default, Serialize)]
pub struct Group {
    /// `shop/deployment/web`, `shop/pod/debug`, or outside pods the workload's name.
    pub name: String,
    pub namespace: Option<String>,
    pub owner: Option<Owner>,
    pub severity: Option<Severity>,
    /// Outside pods, these count nodes.
    #[serde(flatten)]
    pub spread: Spread,
    pub processes: usize,
    pub images: Vec<Image>,
    /// The worst first.
    pub findings: Vec<Placed>,
    /// Of each container. Those with the most lasting ones first.
    pub recent_reparents: Vec<RecentReparents>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Spread {
    pub pods: usize,
    pub pods_with_findings: usize,
}

#[derive(Serialize)]
pub struct Image {
    pub container: String,
    pub image: String,
    #[serde(flatten)]
    pub spread: Spread,
}

#[derive(Serialize)]
pub struct Placed {
    pub node: String,
    #[serde(flatten)]
    pub finding: Finding,
}

/// Where a workload belongs.
struct Home<'a> {
    group: &'a mut Group,
    /// Its pod, or else itself.
    member: String,
}

impl Ranking {
    pub fn new(pods: Option<&[ApiPod]>) -> Self {
        let entry = |ApiPod { record, .. }: &ApiPod| {
            ((record.namespace.clone(), record.name.clone()), record.owner.clone())
        };
        Self { wanted: pods.map(|pods| pods.iter().map(entry).collect()), ..Self::default() }
    }

    pub fn add(&mut self, node: &str, status: Status) {
        let Status { workloads, findings, resolved, notes, is_incomplete, daemon, .. } = status;
        for reparents in status.recent_reparents {
            let home =
                self.home(&reparents.workload, pod_in(&reparents.workload), &reparents.owner);
            if let Some(Home { group, .. }) = home {
                group.recent_reparents.push(reparents);
            }
        }
        let (mut troubled, mut troubled_cgroups) = (HashSet::new(), HashSet::new());
        let incidents = resolved.into_iter().filter(Finding::is_incident);
        for mut finding in findings.into_iter().chain(incidents) {
            let label = finding.workload.clone();
            let pod = pod_in(&label);
            // A limit that pods share has its own name, and goes with any of them.
            let below = workloads.iter().filter(|one| is_within(&one.cgroup, &finding.cgroup));
            let mut sharers =
                below.filter_map(|one| one.namespace.as_deref().zip(one.pod.as_deref()));
            let pod = pod.or_else(|| {
                let wanted = self.wanted.as_ref()?;
                sharers
                    .find(|&(namespace, pod)| wanted.contains_key(&(namespace.into(), pod.into())))
            });
            super::point_at_node(&mut finding, node);
            let Some(Home { group, member }) = self.home(&label, pod, &finding.owner) else {
                if !finding.holders.is_empty() && finding.severity == Severity::Critical {
                    self.shared_limits.push(Placed { node: node.into(), finding });
                }
                continue;
            };
            if finding.severity > Severity::Info {
                group.spread.pods_with_findings += usize::from(troubled.insert(member));
                troubled_cgroups.insert(finding.cgroup.clone());
            }
            group.severity = group.severity.max(Some(finding.severity));
            if finding.caused_by.is_none() {
                group.processes += finding.count;
            }
            group.findings.push(Placed { node: node.into(), finding });
        }
        let mut seen = HashSet::new();
        for workload in workloads.iter().filter(|one| one.container.as_deref() != Some(SANDBOX)) {
            let pod = workload.namespace.as_deref().zip(workload.pod.as_deref());
            // Nodes have many scopes and containers whose names come only once.
            if pod.is_none() && workload.unit.is_none() && !troubled.contains(&workload.name) {
                continue;
            }
            let Some(Home { group, member }) = self.home(&workload.name, pod, &workload.owner)
            else {
                continue;
            };
            group.spread.pods += usize::from(seen.insert(member));
            if let Some((container, image)) =
                workload.container.as_ref().zip(workload.image.as_ref())
            {
                let spread = group.spread_of(container, image);
                spread.pods += 1;
                spread.pods_with_findings +=
                    usize::from(troubled_cgroups.contains(&workload.cgroup));
            }
        }
        let reload_error = daemon.and_then(|daemon| daemon.reload_error);
        let reload_error = reload_error.map(|why| format!("An older configuration applies: {why}"));
        // A daemon's notes can be about any namespace.
        let notes = notes.into_iter().filter(|_| self.wanted.is_none() || is_incomplete);
        for note in notes.chain(reload_error).collect::<Vec<_>>() {
            self.notes.entry(note).or_default().push(node.into());
        }
        self.is_incomplete |= is_incomplete;
    }

    fn home(
        &mut self,
        label: &str,
        pod: Option<(&str, &str)>,
        owner: &Option<Owner>,
    ) -> Option<Home<'_>> {
        let owner = match &self.wanted {
            Some(wanted) => {
                wanted.get(&pod.map(|(namespace, pod)| (namespace.into(), pod.into()))?)?
            }
            None => owner,
        };
        let name = match (pod, owner) {
            (Some((namespace, _)), Some(owner)) => format!("{namespace}/{owner}"),
            (Some((namespace, pod)), None) => format!("{namespace}/pod/{pod}"),
            (None, _) => label.into(),
        };
        let group = self.groups.entry(name).or_insert_with_key(|name| Group {
            name: name.clone(),
            namespace: pod.map(|(namespace, _)| namespace.into()),
            owner: owner.clone(),
            ..Group::default()
        });
        let member = pod.map_or(label.into(), |(namespace, pod)| format!("{namespace}/{pod}"));
        Some(Home { group, member })
    }

    /// The worst first, and those with no finding last.
    pub fn take_groups(&mut self) -> Vec<Group> {
        let mut groups: Vec<_> = std::mem::take(&mut self.groups).into_values().collect();
        for Group { findings, images, spread, recent_reparents, .. } in &mut groups {
            recent_reparents.sort_by_key(|recent| Reverse((recent.lasting, recent.count)));
            findings.sort_by_cached_key(|Placed { node, finding }| {
                (Reverse((finding.severity, finding.count)), node.clone())
            });
            images.sort_by(|a, b| (&a.container, &a.image).cmp(&(&b.container, &b.image)));
            // An incident's pod may have gone.
            spread.pods = spread.pods.max(spread.pods_with_findings);
        }
        groups.sort_by_key(|one| {
            Reverse((one.severity, one.processes, one.spread.pods_with_findings))
        });
        groups
    }
}

/// The workload may have ended, so only its name tells its namespace and pod.
fn pod_in(label: &str) -> Option<(&str, &str)> {
    match label.split('/').collect::<Vec<_>>()[..] {
        [namespace, pod, _] if !namespace.is_empty() => Some((namespace, pod)),
        _ => None,
    }
}

impl Group {
    pub fn keeps_orphaning(&self) -> bool {
        self.recent_reparents.iter().any(RecentReparents::has_fix)
    }

    pub fn kinds(&self) -> BTreeSet<&'static str> {
        self.findings.iter().map(|one| one.finding.kind.label()).collect()
    }

    fn spread_of(&mut self, container: &str, image: &str) -> &mut Spread {
        let is_it = |one: &Image| one.container == container && one.image == image;
        let index = self.images.iter().position(is_it).unwrap_or_else(|| {
            let (container, image) = (container.into(), image.into());
            self.images.push(Image { container, image, spread: Spread::default() });
            self.images.len() - 1
        });
        &mut self.images[index].spread
    }
}
