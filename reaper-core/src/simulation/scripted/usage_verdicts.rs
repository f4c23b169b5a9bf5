//! The verdicts that follow from use: piles, held output and lost pipes.

use reaper_common::record::class;

use super::usage::{DRY, NAMED};
use super::{APP, ENFORCE, INIT, Machine};
use crate::report::{Kind, Severity};
use crate::signal::SIGKILL;
use crate::simulation::kernel::{Into, Kernel};
use crate::simulation::truth::{Habit, MINUTE, SECOND};

#[test]
fn a_pool_that_grows_with_its_traffic_is_no_finding() {
    for is_used in [true, false] {
        let mut machine = Machine::calm("");
        machine.kernel.listen(APP, 80);
        machine.repeat(40, 40 * SECOND, |kernel| {
            kernel.fork(APP, Into::Same);
            for worker in kernel.children(APP).into_iter().filter(|_| is_used) {
                kernel.deliver(None, worker, class::LISTENER);
            }
        });
        let status = machine.status();
        let severities: Vec<_> =
            status.findings.iter().chain(&status.resolved).map(|it| it.severity).collect();
        assert_eq!(severities, Vec::from_iter((!is_used).then_some(Severity::Warning)));
    }
}

#[test]
fn members_with_silent_clients_count_only_while_more_come() {
    let mut machine = Machine::calm("");
    machine.repeat(25, MINUTE, |kernel| {
        let backend = kernel.fork(APP, Into::Same).unwrap();
        kernel.accept(backend, 5432);
    });
    let finding = machine.finding(Kind::PilingUp);
    assert!(finding.severity == Severity::Info && finding.summary.contains("a silent client"));
    machine.run_for(10 * MINUTE);
    assert_eq!(machine.status().findings, []);
}

#[test]
fn workers_that_reloads_leave_draining_are_a_warning_although_their_master_talks_to_them() {
    let mut machine = Machine::calm("");
    machine.kernel.listen(APP, 80);
    machine.repeat(25, MINUTE, |kernel| {
        kernel.signal(APP, 1, INIT, 0);
        for old in kernel.children(APP) {
            kernel[old].files.retain(|file| file.class != class::LISTENER);
            kernel.deliver(Some(APP), old, class::SOCKET_PAIR);
        }
        let (worker, inode) =
            (kernel.fork(APP, Into::Same).unwrap(), 2 * kernel.next_serial() + 9000);
        kernel[worker].files.retain(|file| file.class != class::SOCKET_PAIR);
        kernel.hold(worker, class::SOCKET_PAIR, inode, inode + 1, 0);
        kernel.hold(APP, class::SOCKET_PAIR, inode + 1, inode, 0);
        kernel.accept(worker, 80);
    });
    let finding = machine.finding(Kind::PilingUp);
    assert!(finding.severity == Severity::Warning && finding.fix.starts_with("bound the drain"));
    assert!(finding.use_seen.unwrap().contains("nothing has asked them for anything"));
}

#[test]
fn only_the_masters_that_nothing_asks_multiply() {
    let mut machine = Machine::calm("");
    let mut masters = Vec::new();
    for number in 0..24 {
        masters.push(machine.kernel.leave_behind(APP, "ssh"));
        machine.kernel.open(masters[number], class::LISTENER, None);
        machine.run_for(30 * SECOND);
        masters
            .iter()
            .for_each(|&master| machine.kernel.deliver(Some(APP), master, class::LISTENER));
        machine.run_for(30 * SECOND);
    }
    assert_eq!((machine.status().findings, machine.status().resolved), (vec![], vec![]));
    machine.repeat(12, MINUTE, |kernel| {
        masters[..4].iter().for_each(|&master| kernel.deliver(Some(APP), master, class::LISTENER));
    });
    assert_eq!(machine.finding(Kind::Multiplying).count, 20);
}

#[test]
fn output_is_held_only_for_a_reader_that_waits_and_is_no_log_filter() {
    for (waits, is_filter, writes, is_held) in [
        (true, false, true, true),
        (false, false, false, false),
        (true, true, false, true),
        (true, true, true, false),
    ] {
        let mut machine = Machine::calm("");
        let kernel = &mut machine.kernel;
        let (reader, server) = (kernel.run(APP, "reader"), kernel.leave_behind(APP, "server"));
        kernel.pipe_output(server, reader);
        kernel[reader].files[1].number *= u32::from(!is_filter);
        kernel.traffic.forgotten.extend((!waits).then_some(kernel.tasks[reader].files[1].inode));
        machine.repeat(9, 20 * SECOND, |kernel| {
            if writes {
                kernel.write(server);
                kernel.deliver(Some(server), reader, class::PIPE_READ);
                kernel.write(reader);
            }
        });
        let status = machine.status();
        assert_eq!(status.findings.len() + status.resolved.len(), usize::from(is_held));
    }
}

#[test]
fn an_abandoned_tree_that_holds_output_is_one_finding_for_rules_of_either_kind() {
    let (mut machine, worker) = Machine::with_orphan("", |kernel, id| kernel.pipe_output(id, APP));
    machine.rest();
    let [finding] = &machine.status().findings[..] else { panic!("{:#?}", machine.status()) };
    assert_eq!((finding.kind, &*finding.reader.as_ref().unwrap().name), (Kind::Abandoned, "make"));
    for kind in ["abandoned", "output-held"] {
        machine.reload(&format!("{DRY}kinds = ['{kind}']"));
        assert_eq!(machine.targets(), [worker]);
    }
}

#[test]
fn a_server_that_has_lost_its_pipes_is_abandoned_until_five_multiply_and_no_rule_ends_it_as_such() {
    let mut machine = Machine::calm(&format!("{ENFORCE}{NAMED}"));
    let leave_a_server = |kernel: &mut Kernel| {
        let agent = kernel.run(APP, "agent");
        let server = kernel.run(agent, "worker");
        kernel.pipe_output(server, agent);
        kernel.pipe_output(agent, server);
        kernel[server].files[1].number = 0;
        kernel.end(agent, 0);
    };
    machine.repeat(1, 2 * MINUTE, leave_a_server);
    assert!(machine.finding(Kind::Abandoned).fix.contains("exit at the end of its stdin"));
    machine.repeat(4, 2 * MINUTE, leave_a_server);
    let kinds: Vec<_> = machine.status().findings.iter().map(|it| (it.kind, it.count)).collect();
    assert_eq!((kinds, machine.outside.signals.len()), (vec![(Kind::Multiplying, 5)], 0));
}

#[test]
fn a_process_that_has_had_sigkill_is_not_abandoned() {
    let (mut machine, worker) = Machine::with_orphan("", |kernel, id| kernel.unkillable.push(id));
    machine.kernel.signal(worker, SIGKILL, INIT, 0);
    machine.rest();
    assert_eq!(machine.status().findings, []);
}

#[test]
fn a_servers_own_logger_is_not_kept_waiting_when_that_is_orphaned_too() {
    let mut machine = Machine::calm("");
    let server = machine.kernel.leave_behind(APP, "apache2");
    let shell = machine.kernel.run(server, "sh");
    let logger = machine.kernel.run(shell, "rotatelogs");
    machine.kernel.pipe_output(server, logger);
    machine.rest();
    machine.kernel.end(shell, 0);
    machine.run_for(10 * SECOND);
    assert_eq!((machine.status().findings, machine.status().resolved), (vec![], vec![]));
}

#[test]
fn one_zombie_is_information_while_it_is_new_or_its_parent_is_known_to_collect_late() {
    for has_collected in [true, false] {
        let mut machine = Machine::calm("");
        machine.kernel[APP].habit = Habit::NeverWaits;
        let mut child = machine.kernel.run(APP, "cp");
        machine.kernel.end(child, 0);
        machine.run_for(30 * SECOND);
        assert_eq!(machine.finding(Kind::UnreapedChildren).severity, Severity::Info);
        if has_collected {
            machine.kernel.release(child);
            child = machine.kernel.run(APP, "cp");
            machine.kernel.end(child, 0);
        }
        machine.run_for(5 * MINUTE);
        let is_info = machine.finding(Kind::UnreapedChildren).severity == Severity::Info;
        assert_eq!(is_info, has_collected);
    }
}
