//! Live processes: piles, multiplying orphans, held locks, and trees that are wanted.

use reaper_common::record::class;

use super::{APP, ENFORCE, FAILURE, INIT, Machine};
use crate::report::{Evidence, Kind, Severity};
use crate::signal::{SIGKILL, SIGTERM};
use crate::simulation::kernel::{Into, Kernel, Step};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{File, Id, MINUTE, SECOND};

const END_MULTIPLYING: &str = "kinds = ['multiplying']\nname = 'driver'";

impl Machine {
    /// The names of the culprit and of who is at fault.
    #[track_caller]
    pub(super) fn blame(&self, kind: Kind) -> [String; 2] {
        let finding = self.finding(kind);
        [finding.culprit, finding.at_fault]
            .map(|one| one.map_or("-".into(), |it| it.name.to_string()))
    }
}

impl Kernel {
    pub(super) fn hold(&mut self, id: Id, class: u8, inode: u64, peer: u64, port: u16) {
        let number = 3 + self.next_serial() as u32;
        self[id].files.push(File { number, class, inode, peer, port });
    }

    pub(super) fn listen(&mut self, id: Id, port: u16) {
        self.hold(id, class::LISTENER, port.into(), 0, port);
    }

    /// With another machine. From a high port, it has connected by itself.
    pub(super) fn accept(&mut self, server: Id, port: u16) {
        let serial = self.next_serial();
        let class = if port < 32_768 { class::TCP_ACCEPTED } else { class::TCP_CONNECTED };
        self.hold(server, class, serial, serial, port);
        match class == class::TCP_ACCEPTED && self[server].holds(class::LISTENER) {
            true => self.deliver(None, server, class::LISTENER),
            false => self.wake(server),
        }
    }

    /// As cron does. Gives its fork, the shell and the job.
    pub(super) fn run_by_cron(&mut self, cron: Id, name: &'static str) -> [Id; 3] {
        let fork = self.fork(cron, Into::Same).unwrap();
        let shell = self.run(fork, "sh");
        [fork, shell, self.run(shell, name)]
    }

    fn cron_job_leaves_a_driver(&mut self, cron: Id) {
        let chain = self.run_by_cron(cron, "scrape.py");
        self.run(chain[2], "driver");
        chain.into_iter().rev().for_each(|id| self.end(id, 0));
    }

    fn redirect(&mut self, id: Id) {
        self[id].files[0] = File { number: 1, class: class::FILE, inode: 77, ..File::default() };
    }
}

#[test]
fn a_pile_is_information_until_ten_have_come_over_ten_minutes_and_only_while_more_come() {
    let mut machine = Machine::calm("");
    let viewer = |kernel: &mut Kernel| _ = kernel.run(APP, "ffmpeg");
    machine.repeat(4, 61 * SECOND, viewer);
    assert_eq!(machine.status().findings, []);
    machine.repeat(6, 61 * SECOND, viewer);
    assert_eq!(machine.finding(Kind::PilingUp).severity, Severity::Info);
    machine.repeat(2, 61 * SECOND, viewer);
    let finding = machine.finding(Kind::PilingUp);
    assert_eq!((finding.severity, finding.count, finding.now), (Severity::Warning, 12, None));
    assert!(finding.memory_bytes >= Some(11 << 20));
    assert_eq!(machine.blame(Kind::PilingUp), ["make", "make"]);
    machine.run_for(6 * MINUTE);
    assert_eq!(machine.finding(Kind::PilingUp).severity, Severity::Info);
}

#[test]
fn a_pool_that_is_born_at_once_is_no_pile_and_does_not_multiply() {
    let mut machine = Machine::calm("");
    machine.repeat(12, SECOND, |kernel| _ = kernel.leave_behind(APP, "celery"));
    machine.run_for(5 * MINUTE);
    machine.repeat(20, SECOND / 100, |kernel| _ = kernel.run(APP, "worker"));
    machine.run_for(20 * MINUTE);
    assert_eq!((machine.status().findings, machine.status().resolved), (vec![], vec![]));
}

#[test]
fn a_hanging_cron_job_is_blamed_and_not_cron() {
    let (mut machine, cron) = Machine::calm_after("", |kernel| kernel.run(APP, "cron"));
    machine.repeat(13, MINUTE, |kernel| _ = kernel.run_by_cron(cron, "notify.py"));
    assert_eq!(machine.blame(Kind::PilingUp), ["notify.py", "notify.py"]);
    let finding = machine.finding(Kind::PilingUp);
    assert!(finding.severity == Severity::Warning && finding.fix.contains("a lock and a timeout"));
}

#[test]
fn a_pile_stays_information_while_each_member_has_a_client() {
    for (has_clients, severity) in [(true, Severity::Info), (false, Severity::Warning)] {
        let mut machine = Machine::calm("");
        machine.kernel.listen(APP, 5432);
        machine.repeat(20, MINUTE, |kernel| {
            let backend = kernel.fork(APP, Into::Same).unwrap();
            // A connection that it made itself is no client.
            kernel.accept(backend, if has_clients { 5432 } else { 40_000 });
        });
        assert_eq!(machine.finding(Kind::PilingUp).severity, severity);
    }
}

#[test]
fn start_times_show_a_pile_from_before_the_daemon_as_a_guess() {
    let (mut machine, ()) = Machine::calm_after("", |kernel| {
        for _ in 0..15 {
            kernel.run(APP, "ffmpeg");
            kernel.run_for(MINUTE);
        }
    });
    machine.review();
    let finding = machine.finding(Kind::PilingUp);
    assert_eq!((finding.severity, finding.evidence), (Severity::Warning, Evidence::Guessed));
}

#[test]
fn a_lineage_whose_members_end_is_known_as_such_after_a_restart_too() {
    let mut machine = Machine::calm("");
    machine.repeat(60, 20 * SECOND, |kernel| {
        let step = kernel.leave_behind(APP, "step");
        kernel.schedule(5 * MINUTE, step, Step::Exit(0));
    });
    assert_eq!(machine.status().findings, []);
    let resolution = machine.status().resolved[0].resolved.clone().unwrap();
    assert!(resolution.summary.contains("some of its processes are still there"), "{resolution:?}");
    machine.restart(Stop::Orderly, |_| ());
    assert_eq!(machine.status().findings, []);
}

#[test]
fn multiplying_under_cron_blames_the_script_and_only_a_person_may_clean_it() {
    let config = format!("{ENFORCE}{END_MULTIPLYING}");
    let (mut machine, cron) = Machine::calm_after(&config, |kernel| kernel.run(APP, "cron"));
    machine.repeat(8, MINUTE, |kernel| kernel.cron_job_leaves_a_driver(cron));
    assert_eq!(machine.finding(Kind::Multiplying).severity, Severity::Info);
    machine.repeat(12, MINUTE, |kernel| kernel.cron_job_leaves_a_driver(cron));
    assert_eq!(machine.blame(Kind::Multiplying), ["scrape.py", "scrape.py"]);
    let finding = machine.finding(Kind::Multiplying);
    assert_eq!((finding.severity, machine.outside.signals.len()), (Severity::Warning, 0));
    assert_eq!(machine.clean(&finding.id, false, INIT).unwrap().freed.len(), 20);
}

#[test]
fn a_rule_waits_until_it_is_clear_that_multiplying_orphans_do_not_end() {
    let mut machine = Machine::calm(&format!("{ENFORCE}{END_MULTIPLYING}"));
    machine.repeat(7, MINUTE, |kernel| _ = kernel.leave_behind(APP, "driver"));
    assert_eq!(machine.outside.signals.len(), 0);
    machine.run_for(3 * MINUTE + 10 * SECOND);
    assert_eq!(machine.outside.signals.len(), 1);
}

#[test]
fn multiplying_keeps_its_id_and_its_culprit_when_that_has_gone() {
    let mut machine = Machine::calm("");
    let agent = machine.kernel.run(APP, "agent.py");
    machine.repeat(6, MINUTE, |kernel| {
        let shell = kernel.run(agent, "bash");
        kernel.run(shell, "vite");
        kernel.end(shell, 0);
    });
    let before = machine.finding(Kind::Multiplying);
    machine.kernel.end(agent, 0);
    machine.run_for(30 * MINUTE);
    assert_eq!(machine.finding(Kind::Multiplying).since, before.since);
    assert_eq!(machine.blame(Kind::Multiplying), ["agent.py", "agent.py"]);
}

#[test]
fn three_copies_are_enough_under_a_supervisor_and_too_few_for_a_rule() {
    let config = format!("{ENFORCE}{END_MULTIPLYING}");
    let (mut machine, supervisor) = Machine::calm_after(&config, |it| it.run(APP, "supervisord"));
    machine.repeat(3, 2 * SECOND, |kernel| _ = kernel.leave_behind(supervisor, "driver"));
    machine.run_for(20 * MINUTE);
    let finding = machine.finding(Kind::Multiplying);
    assert!(finding.severity == Severity::Warning && finding.fix.contains("foreground"));
    assert_eq!(machine.outside.signals.len(), 0);
}

#[test]
fn a_lock_is_held_only_if_its_taker_has_gone_and_only_orphans_have_it() {
    for (taker_ends, is_shared, is_found) in
        [(true, false, true), (false, false, false), (true, true, false)]
    {
        let mut machine = Machine::calm("");
        let kernel = &mut machine.kernel;
        let [taker, waiter, other] = ["flock", "flock", "other"].map(|name| kernel.run(APP, name));
        let daemon = kernel.leave_behind(taker, "agentd");
        let pids = kernel[taker].key.tgid << 32 | kernel[waiter].key.tgid;
        for holder in [daemon, taker].into_iter().chain(is_shared.then_some(other)) {
            kernel.hold(holder, class::LOCK_HOLDER, 9, pids, 0);
        }
        kernel.hold(waiter, class::LOCKED_FILE, 9, 0, 0);
        if taker_ends {
            kernel.end(taker, 0);
        }
        machine.rest();
        assert_eq!(machine.status().findings.len(), usize::from(is_found));
        if is_found {
            assert_eq!(machine.blame(Kind::LockHeld), ["agentd", "job"]);
            assert_eq!(
                machine.finding(Kind::LockHeld).waiter.unwrap().pid,
                machine.kernel.pid(waiter)
            );
        }
    }
}

#[test]
fn nohup_shows_that_a_tree_is_wanted_unless_its_parent_was_sigkilled_or_it_was_inherited() {
    for (runs_nohup, signal, is_wanted) in
        [(true, SIGTERM, true), (true, SIGKILL, false), (false, SIGTERM, false)]
    {
        let mut machine = Machine::calm(&format!("{ENFORCE}name = 'server'"));
        let server = machine.kernel.run(APP, if runs_nohup { "nohup" } else { "sh" });
        machine.kernel.take(server, Step::Exec("server"));
        machine.kernel[server].ignores_hangup = true;
        machine.kernel.redirect(server);
        machine.kernel.kill(APP, signal, Some(INIT));
        machine.rest();
        assert_eq!(machine.kernel[server].is_alive(), is_wanted);
        if is_wanted {
            let finding = machine.finding(Kind::Abandoned);
            assert_eq!((finding.severity, finding.now), (Severity::Info, None));
            assert!(
                machine
                    .order(&finding.id, false, INIT, None)
                    .unwrap()
                    .plan
                    .refusal
                    .unwrap()
                    .contains("--force")
            );
        }
    }
}

#[test]
fn only_a_client_from_after_the_orphaning_shows_that_a_server_is_wanted() {
    for (is_later, severity) in [(true, Severity::Info), (false, Severity::Warning)] {
        let mut machine = Machine::calm("");
        let server = machine.kernel.run(APP, "executor");
        machine.kernel.take(server, Step::Setsid);
        machine.kernel.listen(server, 8000);
        machine.kernel.accept(server, 8000);
        machine.kernel.kill(APP, SIGKILL, Some(INIT));
        machine.run_for(20 * SECOND);
        machine.repeat(is_later.into(), SECOND, |kernel| kernel.accept(server, 8000));
        machine.rest();
        let finding = machine.finding(Kind::Abandoned);
        assert_eq!((finding.severity, finding.ports), (severity, vec![8000]));
    }
}

#[test]
fn a_unit_with_kill_mode_process_wants_what_it_leaves() {
    for (spares, severity) in [(true, Severity::Info), (false, Severity::Warning)] {
        let mut machine = Machine::calm("");
        let kernel = &mut machine.kernel;
        kernel.has_kill_mode_process = spares;
        let main = kernel.run(0, "agent");
        kernel.take(main, Step::Migrate(crate::simulation::truth::Group::Service));
        kernel.run(main, "worker");
        kernel.end(main, FAILURE);
        machine.rest();
        assert_eq!(machine.finding(Kind::Abandoned).severity, severity);
    }
}

#[test]
fn a_live_upgrade_is_a_leak_only_if_a_supervisor_then_fails_to_restart_it() {
    for restarts in [0, 3] {
        let (mut machine, supervisor) =
            Machine::calm_after(ENFORCE, |it| it.run(APP, "supervisord"));
        let old = machine.kernel.run(supervisor, "gunicorn");
        let new = machine.kernel.run(old, "gunicorn");
        machine.kernel.listen(new, 8000);
        machine.kernel.end(old, 0);
        machine.repeat(restarts, 5 * SECOND, |kernel| {
            let doomed = kernel.run(supervisor, "gunicorn");
            kernel.end(doomed, FAILURE);
        });
        machine.run_for(60 * MINUTE);
        let summaries: Vec<_> =
            machine.status().findings.into_iter().map(|one| one.summary).collect();
        assert_eq!(
            summaries.iter().filter(|it| it.contains("port 8000")).count(),
            usize::from(restarts > 0)
        );
        assert!(summaries.len() <= 1 && machine.outside.signals.is_empty());
    }
}
