//! What is seen of a tree's use, and who may end it then.

use reaper_common::record::class;

use super::{APP, ENFORCE, FAILURE, INIT, Machine};
use crate::report::{Kind, Severity, Use};
use crate::signal::SIGKILL;
use crate::simulation::kernel::{Into, Kernel};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{Id, MILLISECOND, MINUTE, SECOND};
use crate::views::{self, Within};

pub const NAMED: &str = "name = 'worker'\n";
pub const DRY: &str = "[[enforce.rule]]\naction = 'terminate'\ncgroup = '/lab/*'\n";

impl Machine {
    /// A worker whose launcher has just failed.
    pub(super) fn with_orphan(config: &str, prepare: impl FnOnce(&mut Kernel, Id)) -> (Self, Id) {
        let mut machine = Self::calm(config);
        let launcher = machine.kernel.run(APP, "launcher");
        let worker = machine.kernel.run(launcher, "worker");
        prepare(&mut machine.kernel, worker);
        machine.kernel.end(launcher, FAILURE);
        machine.run_for(5 * SECOND);
        (machine, worker)
    }

    fn use_of(&mut self, orphan: Id) -> (Use, String) {
        self.review();
        let orphans = views::status(&self.core, Within(None), true).orphans.unwrap();
        let pid = self.kernel.pid(orphan);
        let listed = orphans.into_iter().find(|listed| listed.process.pid == pid).unwrap();
        listed.usage.zip(listed.use_seen).unwrap()
    }

    /// Whether a rule with no name, a rule that names it, `clean` and `clean --force` may end it.
    fn who_may_end(&mut self) -> [bool; 4] {
        let [unnamed, named] = ["", NAMED].map(|name| {
            self.reload(&format!("{DRY}{name}"));
            !self.targets().is_empty()
        });
        let id = self.status().findings[0].id.clone();
        let [plain, forced] = [false, true]
            .map(|force| self.order(&id, force, INIT, None).unwrap().plan.refusal.is_none());
        assert!(plain || self.status().findings[0].now != Some(format!("reaper clean {id}")));
        [unnamed, named, plain, forced]
    }
}

const ANYBODY: [bool; 4] = [true; 4];
const BY_NAME: [bool; 4] = [false, true, true, true];
const BY_FORCE: [bool; 4] = [false, false, false, true];

type Habitually = fn(&mut Kernel, Id);

#[test]
fn what_a_tree_holds_and_does_decides_its_use_and_who_may_end_it() {
    let nothing: Habitually = |_, _| ();
    let listens: Habitually = |kernel, id| kernel.listen(id, 8000);
    let has_client: Habitually = |kernel, id| kernel.accept(id, 8000);
    let has_connection: Habitually = |kernel, id| kernel.accept(id, 40_000);
    let has_pipe: Habitually = |kernel, id| kernel.pipe_output(APP, id);
    let has_inotify: Habitually = |kernel, id| _ = kernel.open(id, class::OTHER, None);
    let has_fuse: Habitually = |kernel, id| _ = kernel.open(id, class::SERVED_DEVICE, None);
    let has_own_pipe: Habitually = |kernel, id| {
        let child = kernel.run(id, "child");
        kernel.pipe_output(child, id);
    };
    let forks: Habitually = |kernel, id| {
        let child = kernel.run(id, "short");
        kernel.end(child, 0);
    };
    let calls_itself: Habitually = |kernel, id| kernel.deliver(Some(id), id, class::LISTENER);
    let cases: [(&str, Habitually, Habitually, Use, [bool; 4]); 17] = [
        ("asleep", nothing, nothing, Use::Idle, ANYBODY),
        ("a timer", nothing, Kernel::wake, Use::Idle, ANYBODY),
        ("a silent listener", listens, Kernel::wake, Use::Idle, BY_NAME),
        ("its own client", listens, calls_itself, Use::Idle, BY_NAME),
        (
            "inner talk",
            has_own_pipe,
            |it, id| it.deliver(None, id, class::PIPE_READ),
            Use::Idle,
            ANYBODY,
        ),
        ("a silent pipe", has_pipe, Kernel::wake, Use::Idle, BY_NAME),
        ("inotify", has_inotify, nothing, Use::Idle, BY_NAME),
        ("inotify that wakes it", has_inotify, Kernel::wake, Use::Working, BY_NAME),
        ("writes", nothing, Kernel::write, Use::Working, BY_NAME),
        ("forks", nothing, forks, Use::Working, BY_NAME),
        ("brief connections", nothing, Kernel::make_socket, Use::Working, BY_NAME),
        (
            "2% of a core",
            nothing,
            |it, id| it[id].effort.runtime += 400 * MILLISECOND,
            Use::Working,
            BY_NAME,
        ),
        (
            "a connection",
            has_connection,
            |it, id| it.deliver(None, id, class::TCP_CONNECTED),
            Use::Working,
            BY_NAME,
        ),
        (
            "brief clients",
            listens,
            |it, id| it.deliver(None, id, class::LISTENER),
            Use::Serving,
            BY_FORCE,
        ),
        (
            "an old client",
            has_client,
            |it, id| it.deliver(None, id, class::TCP_ACCEPTED),
            Use::Serving,
            BY_FORCE,
        ),
        (
            "a fed pipe",
            has_pipe,
            |it, id| it.deliver(None, id, class::PIPE_READ),
            Use::Serving,
            BY_FORCE,
        ),
        ("FUSE", has_fuse, nothing, Use::Idle, BY_FORCE),
    ];
    for (case, holds, does, usage, may_end) in cases {
        let (mut machine, worker) = Machine::with_orphan("", holds);
        machine.repeat(15, 20 * SECOND, |kernel| does(kernel, worker));
        assert_eq!((machine.use_of(worker).0, machine.who_may_end()), (usage, may_end), "{case}");
        assert_eq!(machine.status().findings[0].usage, Some(usage), "{case}");
    }
}

#[test]
fn work_within_the_first_grace_only_delays_a_rule_with_no_name() {
    for (works_for, is_ended) in [(50, true), (70, false)] {
        let (mut machine, worker) =
            Machine::with_orphan(&format!("{ENFORCE}after = '5m'"), |_, _| ());
        machine.repeat(works_for, SECOND, |kernel| kernel.write(worker));
        machine.run_for(4 * MINUTE + 30 * SECOND);
        assert!(machine.kernel[worker].is_alive());
        machine.run_for(60 * MINUTE);
        assert_eq!(machine.kernel[worker].is_alive(), !is_ended);
    }
}

#[test]
fn one_brief_client_makes_it_wanted_for_good_and_a_day_with_none_makes_it_a_warning_again() {
    let (mut machine, server) =
        Machine::with_orphan(&format!("{ENFORCE}{NAMED}"), |kernel, id| kernel.listen(id, 8000));
    machine.kernel.deliver(None, server, class::LISTENER);
    machine.rest();
    let before = machine.finding(Kind::Abandoned);
    assert_eq!(
        (before.severity, before.usage, before.now),
        (Severity::Info, Some(Use::Serving), None)
    );
    machine.restart_after(Stop::Killed, MINUTE);
    machine.run_for(3 * 60 * MINUTE);
    assert!(machine.use_of(server).1.starts_with("nothing has asked it for anything in 3h"));
    assert_eq!(machine.finding(Kind::Abandoned).severity, Severity::Info);
    machine.run_for(22 * 60 * MINUTE);
    let after = machine.finding(Kind::Abandoned);
    assert_eq!((after.id, after.severity), (before.id, Severity::Warning));
    assert!(
        after.summary.contains("The last request to it was noticed 1d 1h ago"),
        "{}",
        after.summary
    );
    assert!(machine.kernel[server].is_alive());
}

#[test]
fn a_tree_that_runs_while_its_traffic_goes_uncounted_is_spared() {
    let faults: [fn(&mut Machine); 2] = [
        |machine| machine.kernel.traffic.skips += 1,
        |machine| {
            machine.kernel.traffic.lacks_hooks = true;
            machine.restart_after(Stop::Orderly, SECOND);
        },
    ];
    for (fault, runs) in faults.into_iter().flat_map(|fault| [(fault, false), (fault, true)]) {
        let (mut machine, server) = Machine::with_orphan("", |kernel, id| kernel.listen(id, 8000));
        machine.rest();
        fault(&mut machine);
        machine.repeat(runs.into(), SECOND, |kernel| kernel.wake(server));
        machine.rest();
        let expected = if runs { (Use::Unknown, BY_FORCE) } else { (Use::Idle, BY_NAME) };
        assert_eq!((machine.use_of(server).0, machine.who_may_end()), expected);
    }
}

#[test]
fn costly_hooks_rest_while_a_server_sleeps_and_one_that_wakes_unseen_is_spared_for_good() {
    let (mut machine, server) = Machine::with_orphan("", |kernel, id| kernel.listen(id, 8000));
    machine.kernel.traffic.is_heavy = true;
    machine.rest();
    assert!(machine.kernel.traffic.is_resting());
    assert_eq!((machine.use_of(server).0, machine.who_may_end()), (Use::Idle, BY_NAME));

    machine.kernel.deliver(Some(APP), server, class::LISTENER);
    assert_eq!(machine.use_of(server).0, Use::Unknown);
    assert!(!machine.kernel.traffic.is_resting());
    machine.run_for(180 * MINUTE);
    assert_eq!((machine.use_of(server).0, machine.who_may_end()), (Use::Idle, BY_FORCE));
}

#[test]
fn no_hook_rests_beside_a_server_with_a_timer() {
    let (mut machine, server) = Machine::with_orphan("", |kernel, id| kernel.listen(id, 8000));
    machine.repeat(30, 2 * SECOND, |kernel| kernel.wake(server));
    machine.kernel.traffic.is_heavy = true;
    machine.repeat(30, 20 * SECOND, |kernel| kernel.wake(server));
    machine.kernel.deliver(Some(APP), server, class::LISTENER);
    assert_eq!(machine.use_of(server).0, Use::Serving);
}

#[test]
fn uninterruptible_sleep_is_not_idleness() {
    let (mut machine, worker) =
        Machine::with_orphan("", |kernel, id| kernel.traffic.blocked.push(id));
    machine.rest();
    assert_eq!((machine.use_of(worker).0, machine.who_may_end()), (Use::Unknown, BY_NAME));
}

#[test]
fn work_while_no_daemon_ran_counts_and_a_timer_does_not() {
    for (does, may_end) in [(Kernel::write as Habitually, BY_NAME), (Kernel::wake, ANYBODY)] {
        let (mut machine, worker) = Machine::with_orphan("", |_, _| ());
        machine.rest();
        machine.restart(Stop::Orderly, |machine| does(&mut machine.kernel, worker));
        machine.run_for(5 * MINUTE);
        assert_eq!(machine.who_may_end(), may_end);
    }
}

#[test]
fn workers_that_lost_their_master_are_a_warning_and_only_those_that_run_serve() {
    let mut machine = Machine::calm("");
    machine.kernel.listen(APP, 80);
    let [busy, stuck] = [(); 2].map(|()| machine.kernel.fork(APP, Into::Same).unwrap());
    machine.kernel.kill(APP, SIGKILL, Some(INIT));
    machine.repeat(9, 10 * SECOND, |kernel| kernel.deliver(None, busy, class::LISTENER));
    assert_eq!([busy, stuck].map(|id| machine.use_of(id).0), [Use::Serving, Use::Idle]);
    let finding = machine.finding(Kind::Abandoned);
    assert_eq!((finding.severity, finding.count), (Severity::Warning, 2));
}

#[test]
fn a_service_serves_for_as_long_as_it_is_connected_to_a_living_ancestor() {
    for (bus, is_abandoned) in [(APP, false), (INIT, true)] {
        let (mut machine, service) = Machine::with_orphan("", |kernel, service| {
            kernel.hold(service, class::UNIX_CONNECTED, 70, 71, 0);
            kernel.hold(bus, class::UNIX_ACCEPTED, 71, 70, 0);
        });
        machine.rest();
        assert_eq!(machine.status().findings.len(), usize::from(is_abandoned));
        machine.kernel[service].files.truncate(1);
        machine.review();
        assert_eq!(machine.finding(Kind::Abandoned).severity, Severity::Warning);
    }
}

#[test]
fn clean_watches_for_a_few_seconds_if_it_must() {
    for is_asked in [false, true] {
        let mut machine = Machine::calm("");
        let server = machine.kernel.leave_behind(APP, "worker");
        machine.kernel.listen(server, 8000);
        machine.kernel.pipe_output(server, APP);
        machine.rest();
        machine.restart(Stop::Orderly, |machine| machine.kernel.wake(server));
        machine.repeat(is_asked.into(), MILLISECOND, |kernel| {
            kernel.deliver(None, server, class::LISTENER)
        });
        let (id, began) = (machine.finding(Kind::OutputHeld).id, machine.kernel.now);
        let refusal = machine.order(&id, false, INIT, None).unwrap().plan.refusal;
        assert_eq!(refusal.is_some(), is_asked, "{refusal:?}");
        assert!(is_asked || machine.kernel.now - began >= 3 * SECOND);
    }
}

#[test]
fn nothing_is_hooked_without_a_suspect() {
    let (mut machine, server) = Machine::with_orphan("", |kernel, id| kernel.listen(id, 8000));
    assert!(machine.kernel.traffic.has_hooks_attached());
    machine.kernel.end(server, 0);
    machine.rest();
    assert!(!machine.kernel.traffic.has_hooks_attached());
}

#[test]
fn a_listener_that_is_new_must_be_watched_before_a_rule_acts() {
    let (mut machine, server) = Machine::with_orphan(&format!("{ENFORCE}{NAMED}"), |_, _| ());
    machine.run_for(50 * SECOND);
    machine.kernel.listen(server, 8000);
    machine.kernel.wake(server);
    machine.run_for(20 * SECOND);
    machine.kernel.deliver(None, server, class::LISTENER);
    machine.run_for(60 * MINUTE);
    assert!(machine.kernel[server].is_alive());
}

#[test]
fn a_leftover_that_a_serving_sibling_asks_is_serving_too() {
    for has_clients in [true, false] {
        let mut machine = Machine::calm("");
        let [front, back] = [80, 6379].map(|port| {
            let server = machine.kernel.run(APP, "worker");
            machine.kernel.listen(server, port);
            server
        });
        machine.abandon();
        machine.repeat(3, 20 * SECOND, |kernel| {
            (0..u8::from(has_clients)).for_each(|_| kernel.deliver(None, front, class::LISTENER));
            kernel.deliver(Some(front), back, class::LISTENER);
        });
        assert_eq!(machine.use_of(back).0 == Use::Serving, has_clients);
    }
}

#[test]
fn the_doubt_that_a_restart_leaves_ends_after_a_long_silent_watch() {
    for (status, rule) in [(FAILURE, NAMED), (0, "name = 'worker'\nkinds = ['output-held']")] {
        let mut machine = Machine::calm("");
        let launcher = machine.kernel.run(APP, "launcher");
        let browser = machine.kernel.run(launcher, "worker");
        machine.kernel.listen(browser, 9222);
        machine.kernel.pipe_output(browser, APP);
        machine.kernel.end(launcher, status);
        machine.rest();
        machine.restart(Stop::Orderly, |machine| machine.kernel.wake(browser));
        machine.reload(&format!("{ENFORCE}{rule}"));
        machine.repeat(9, MINUTE, |kernel| kernel.wake(browser));
        assert!(machine.kernel[browser].is_alive());
        machine.run_for(10 * MINUTE);
        assert!(!machine.kernel[browser].is_alive());
    }
}

#[test]
fn a_tree_that_wakes_after_a_long_sleep_is_watched_anew_before_it_counts_as_idle() {
    for (does, is_ended) in [(Kernel::wake as Habitually, true), (Kernel::make_socket, false)] {
        let config = format!("{ENFORCE}after = '30m'");
        let (mut machine, worker) = Machine::with_orphan(&config, |_, _| ());
        machine.run_for(20 * MINUTE);
        machine.repeat(2, 14 * MINUTE, |kernel| does(kernel, worker));
        assert!(machine.kernel[worker].is_alive());
        machine.run_for(5 * MINUTE);
        assert_eq!(machine.kernel[worker].is_alive(), !is_ended);
    }
}
