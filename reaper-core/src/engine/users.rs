//! Gives each workload its user, and each user a name.

use std::time::Duration;

use super::Core;
use super::review::Depth;
use crate::output::Output;
use crate::time::Moment;
use crate::workload::User;

/// The second holds while a user is known only by number. That user may just have been added.
const READ_EVERY: Duration = Duration::from_secs(300);
const READ_FOR_A_STRANGER_EVERY: Duration = Duration::from_secs(10);

impl Core {
    pub(super) fn read_users_if_due(&mut self, depth: Depth) {
        let (read_at, model) = (&mut self.probes.users_read_at, &self.model);
        let mut users = model.workloads.iter().filter_map(|one| one.user.as_ref());
        let has_a_stranger = users.any(|user| !model.workloads.user_names.contains_key(&user.uid));
        let pause = match depth {
            _ if !has_a_stranger => READ_EVERY,
            Depth::Routine => READ_FOR_A_STRANGER_EVERY,
            Depth::Fresh => Duration::ZERO,
        };
        if read_at.is_none_or(|at: Moment| model.now - at >= pause) {
            *read_at = Some(model.now);
            self.outputs.push_back(Output::ReadUsers);
        }
    }

    pub(super) fn on_users(&mut self, users: Option<Vec<(u32, String)>>) {
        if let Some(users) = users {
            // The first name of a uid is the one that `ps` shows.
            self.model.workloads.user_names = users.into_iter().rev().collect();
        }
        self.reviews.note_probe_answered();
    }

    pub(super) fn assign_users(&mut self) {
        let model = &mut self.model;
        let names = std::mem::take(&mut model.workloads.user_names);
        for workload in model.workloads.iter_mut() {
            let oldest = model.census.of(workload.id).and_then(|tally| tally.oldest_process);
            let oldest = oldest.filter(|_| !workload.is_personal && workload.has_the_hosts_users());
            let of_oldest = oldest.and_then(|key| model.table.get(key)?.uid());
            let Some(uid) = of_oldest.or(workload.user.as_ref().map(|user| user.uid)) else {
                continue;
            };
            let name = names.get(&uid);
            if workload
                .user
                .as_ref()
                .is_none_or(|user| (user.uid, user.name.as_ref()) != (uid, name))
            {
                workload.user = Some(User { uid, name: name.cloned() });
            }
        }
        model.workloads.user_names = names;
    }
}
