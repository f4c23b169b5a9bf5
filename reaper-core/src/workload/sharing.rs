//! Which workloads come and go for one cause, and so share their alerts.
//!
//! Much of this goes by names, so no rule and no ignore entry may select by it.

use super::{Owner, Workload, is_name};

/// Kubernetes makes its random endings and hashes of these, so that they spell no word.
const RANDOM_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
/// A shorter number in the name of a service or a container is more likely a version.
const DIGITS_OF_A_RUN: usize = 3;
const TEMPLATE_LABELS: [&str; 3] =
    ["pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash"];

impl Workload {
    /// Its pod's owner, or on a host its user, its template or its name without numbers.
    pub fn alert_owner(&self) -> Option<Owner> {
        if let Some(pod) = self.pod() {
            return self.owner.clone().or_else(|| Owner::by_name_of_pod(pod));
        }
        let owner = |kind: &str, name| Owner { kind: kind.into(), name };
        let numbered = |name| owner("Numbered", name);
        if self.container().is_some() {
            let name = self.names.as_ref()?.container.as_ref()?;
            return without_numbers(name, DIGITS_OF_A_RUN).map(numbered);
        }
        if let Some(user) = self.user.as_ref().filter(|_| self.is_personal) {
            return Some(owner("User", user.to_string()));
        }
        let label = self.label();
        if let Some((template, instance)) = self.unit.as_ref().and_then(|unit| unit.split_once('@'))
        {
            return Some(owner(
                "Template",
                format!("{template}@.{}", instance.rsplit('.').next()?),
            ));
        }
        let (above, name) = label.split_at(label.rfind('/').map_or(0, |slash| slash + 1));
        let is_service = name.ends_with(".service");
        let name = match name.strip_prefix("run-").filter(|_| self.unit.is_some()) {
            // systemd-run names a unit by a letter and a number.
            Some(rest) if rest.contains(|letter: char| letter.is_ascii_digit()) => {
                format!("run-N.{}", rest.rsplit('.').next()?)
            }
            _ => without_numbers(name, if is_service { DIGITS_OF_A_RUN } else { 1 })?,
        };
        Some(numbered(format!("{above}{name}")))
    }

    /// Whether a limit that the two are under is one tenant's own.
    pub fn has_same_tenant(&self, other: &Self) -> bool {
        fn same<T: PartialEq>(own: Option<T>, other: Option<T>) -> bool {
            own.is_some() && own == other
        }
        if self.pod().is_some() {
            return (self.namespace(), self.pod()) == (other.namespace(), other.pod());
        }
        (self.is_personal && other.is_personal && self.user == other.user)
            || same(self.container_id.as_ref(), other.container_id.as_ref())
            || same(self.guest.as_ref(), other.guest.as_ref())
            || same(self.alert_owner(), other.alert_owner())
    }

    /// The hash of its pod's template. A release changes that, also if the image stays.
    pub fn template(&self) -> Option<&str> {
        let of_labels =
            |labels| TEMPLATE_LABELS.iter().find_map(|&key| super::Labels::get(labels, key));
        let of_name = || Some(split_hash(without_random_ending(self.pod()?)?)?.1);
        self.pod_labels().and_then(of_labels).map(String::as_str).or_else(of_name)
    }
}

impl Owner {
    /// By the ways in which controllers name their pods. A DaemonSet's and a Job's look the same.
    pub fn by_name_of_pod(pod: &str) -> Option<Self> {
        let stem = without_random_ending(pod).filter(|stem| is_name(stem))?;
        let is_minute = |text: &str| text.len() == 8 && text.bytes().all(|it| it.is_ascii_digit());
        let (kind, name) = match (stem.rsplit_once('-'), split_hash(stem)) {
            (Some((name, minute)), _) if is_minute(minute) => ("CronJob", name),
            (_, Some((name, _))) => ("Deployment", name),
            _ => ("Pods", stem),
        };
        Some(Self { kind: kind.into(), name: name.into() })
    }
}

fn is_random(text: &str) -> bool {
    text.bytes().all(|letter| RANDOM_LETTERS.contains(&letter))
}

fn without_random_ending(pod: &str) -> Option<&str> {
    let (stem, ending) = pod.rsplit_once('-')?;
    (ending.len() == 5 && is_random(ending)).then_some(stem)
}

/// The hash is a 32-bit number, with a letter for each decimal digit.
fn split_hash(replica_set: &str) -> Option<(&str, &str)> {
    let (name, hash) = replica_set.rsplit_once('-')?;
    ((6..=10).contains(&hash.len()) && is_random(hash)).then_some((name, hash))
}

/// `job-N.scope`, of `job-4711.scope`. `None` if it has no number or id.
fn without_numbers(name: &str, fewest_digits: usize) -> Option<String> {
    const SEPARATORS: [char; 3] = ['-', '_', '.'];
    let (mut folded, mut follows_id) = (String::new(), false);
    for piece in name.split_inclusive(SEPARATORS) {
        let word = piece.trim_end_matches(SEPARATORS);
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        let is_hex = !word.is_empty() && word.bytes().all(|letter| letter.is_ascii_hexdigit());
        let is_id = is_hex
            && ((digits == word.len() && digits >= fewest_digits)
                || word.len() >= if follows_id { 4 } else { 8 });
        if is_id && follows_id {
            folded.pop();
        } else {
            folded += if is_id { "N" } else { word };
        }
        folded += &piece[word.len()..];
        follows_id = is_id;
    }
    (folded != name).then_some(folded)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_name_tells_its_owner() {
        for (pod, owner) in [
            ("web-api-7d9c8b6f54-x2x9z", Some("deployment/web-api")),
            ("report-29974560-q4w8x", Some("cronjob/report")),
            ("node-agent-q4w8x", Some("pods/node-agent")),
            ("db-0", None),
            ("image-cache", None),
            ("$(reboot)-q4w8x", None),
        ] {
            let found = Owner::by_name_of_pod(pod).map(|owner| owner.to_string());
            assert_eq!(found.as_deref(), owner);
        }
    }

    #[test]
    fn on_a_host_what_comes_and_goes_has_one_owner() {
        for (cgroup, owner) in [
            ("/user.slice/user-1000.slice/session-66.scope", Some("alice")),
            ("/system.slice/check@12-10.0.0.1:22.service", Some("check@.service")),
            ("/system.slice/run-r8f0c2d.service", Some("run-N.service")),
            ("/system.slice/backup-20270102.service", Some("backup-N.service")),
            ("/nomad.slice/5f0c22aa-beef-4c1d-9e0f-0123456789ab.web.scope", Some("N.web.scope")),
            ("/ci/job_7", Some("/ci/job_N")),
            ("/system.slice/php8.2-fpm.service", None),
            ("/system.slice/postgresql-15.service", None),
            ("/pool-1/cafe", None),
        ] {
            let unit = cgroup.rsplit('/').next().filter(|_| cgroup.contains(".slice"));
            let stored = json!({
                "id": 1, "kind": "other", "cgroup": cgroup, "is_delegated": false, "unit": unit,
                "user": {"uid": 1000, "name": "alice"}, "is_personal": cgroup.starts_with("/user"),
            });
            let workload: Workload = serde_json::from_value(stored).unwrap();
            assert_eq!(workload.alert_owner().map(|owner| owner.name).as_deref(), owner);
            assert!(owner.is_none_or(|owner| workload.answers_to(owner)), "{cgroup}");
        }
    }
}
