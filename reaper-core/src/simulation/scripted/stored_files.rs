//! The readers of checkpoints and history: old files, newer ones, damaged ones and hostile ones.

use proptest::prelude::*;
use reaper_common::record::signal_flag;
use serde_json::{Value, json};

use super::incidents::Pod;
use super::verdicts::leak_a_zombie;
use super::{APP, CONTAINER, ENFORCE, FAILURE, Machine};
use crate::checkpoint::{self, Unreadable};
use crate::history::{Query, Search};
use crate::lines;
use crate::report::{AnsweredBy, History, Kind};
use crate::signal::{SIGQUIT, SIGTERM};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{Habit, MINUTE, SECOND};
use crate::views::{self, Within};

/// As version 1 of each format was first written, by [`busy_machine`].
const CHECKPOINT_1: &[u8] = include_bytes!("samples/checkpoint-1");
const HISTORY_1: &[u8] = include_bytes!("samples/history-1.log");

/// It has findings of seven kinds, and has had an action, a death and a restart.
fn busy_machine() -> Machine {
    let mut machine = Machine::calm("");
    machine.kernel.limits.insert(CONTAINER, 40);
    for (owner, name) in [("render.sh", "chrome"), ("cleaned.sh", "worker")] {
        let owner = machine.kernel.run(APP, owner);
        machine.kernel.run(owner, name);
        machine.kernel.end(owner, FAILURE);
    }
    let holder = machine.kernel.leave_behind(APP, "agent");
    machine.kernel.pipe_output(holder, APP);
    machine.repeat(5, 20 * SECOND, |kernel| _ = kernel.leave_behind(APP, "helper"));
    machine.rest();
    machine.reload(&format!("{ENFORCE}name = 'worker'"));
    machine.restart(Stop::Orderly, |_| ());
    let runtime = machine.kernel.start_runtime();
    let database = machine.kernel.start_under(runtime, 1, "postgres");
    let mut pod = Pod { machine, runtime, init: database };
    let backend = pod.child("backend");
    pod.fail_a_check(FAILURE);
    pod.signal_all(&[backend], SIGQUIT);
    pod.kill_a_child("backup", backend);
    pod.ask_to_stop(SIGTERM, signal_flag::DROPPED);
    pod.kill_after(10 * SECOND);
    let mut machine = pod.machine;
    machine.kernel[APP].habit = Habit::NeverWaits;
    machine.repeat(10, 10 * SECOND, leak_a_zombie);
    machine.outside.checkpoint = machine.core.checkpoint();
    machine
}

fn read_history(file: &[u8]) -> History {
    let mut search = Search::new(Query::default());
    search.take_file("history", file);
    search.finish(AnsweredBy::Snapshot)
}

pub fn json_lines(file: &[u8]) -> Vec<Value> {
    let lines = file.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.map(|line| serde_json::from_slice(&line[9..]).unwrap()).collect()
}

pub fn with_checksums(values: &[Value]) -> Vec<u8> {
    let mut file = Vec::new();
    values.iter().for_each(|value| lines::append(&mut file, value));
    file
}

#[test]
fn version_1_of_each_file_opens_whole() {
    let checkpoint = checkpoint::decode(CHECKPOINT_1).unwrap();
    assert_eq!(
        (checkpoint.skipped, checkpoint.lines.len() + 3),
        (0, json_lines(CHECKPOINT_1).len())
    );
    let history = read_history(HISTORY_1);
    let mut kinds: Vec<_> = history.findings.iter().map(|finding| finding.kind).collect();
    kinds.sort();
    use Kind::*;
    assert_eq!(
        kinds,
        [
            UnreapedChildren,
            Abandoned,
            Abandoned,
            OutputHeld,
            Multiplying,
            PidPressure,
            StopIgnored,
            MisreadExit
        ]
    );
    assert!(
        history.deaths.iter().any(|one| one.death.to_string() == "killed by backend (SIGKILL)")
    );
    assert_eq!((history.actions.len(), history.gaps.len(), history.notes.len()), (1, 1, 0));
    assert!(
        history.findings.iter().any(|one| one.summary.contains("its parent render.sh exited 1"))
    );
}

#[test]
fn unknown_kinds_of_line_and_unknown_fields_are_skipped() {
    let mut lines = json_lines(CHECKPOINT_1);
    let count = lines.len();
    lines[count - 2]["process"]["colour"] = json!("blue");
    lines[count - 1]["end"]["lines"] = json!(count - 1);
    lines.insert(2, json!({"birth": {"of": 1}}));
    assert_eq!(checkpoint::decode(&with_checksums(&lines)).unwrap().skipped, 1);

    let mut lines = json_lines(HISTORY_1);
    lines[1]["what"]["finding"]["colour"] = json!("blue");
    lines.push(json!({"time": 1, "what": {"birth": {}}}));
    let history = read_history(&with_checksums(&lines));
    assert_eq!(history.findings, read_history(HISTORY_1).findings);
    assert_eq!(history.notes, ["Skipped as from a newer reaper: 1 line of the history."]);
}

#[test]
fn a_newer_version_is_told_from_damage() {
    let mut lines = json_lines(CHECKPOINT_1);
    lines[0]["version"] = json!(2);
    assert_eq!(checkpoint::decode(&with_checksums(&lines)).err(), Some(Unreadable::Newer(2)));
    assert_eq!(checkpoint::decode(HISTORY_1).err(), Some(Unreadable::Damaged));
}

#[test]
fn a_checkpoint_that_lacks_a_line_is_damaged() {
    let lines = json_lines(CHECKPOINT_1);
    for missing in 0..lines.len() {
        let others = [&lines[..missing], &lines[missing + 1..]].concat();
        assert!(checkpoint::decode(&with_checksums(&others)).is_err(), "{missing}");
    }
}

/// Every number in these lines, and every yes or no.
fn leaves<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| leaves(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| leaves(field, found)),
        Value::Number(_) | Value::Bool(_) => found.push(value),
        Value::Null | Value::String(_) => {}
    }
}

/// With true checksums, so that only the reader's own care protects it.
fn with_other_values(file: &[u8], changes: &[(usize, usize)]) -> Vec<u8> {
    let mut lines = json_lines(file);
    let mut all = Vec::new();
    lines[1..].iter_mut().for_each(|line| leaves(line, &mut all));
    for &(place, choice) in changes {
        let (place, other) = (place % all.len(), all[choice % all.len()].clone());
        let extremes = [json!(0), json!(u32::MAX), json!(u64::MAX), other.clone(), other];
        *all[place] = match all[place].as_bool() {
            Some(value) => json!(!value),
            None => extremes[choice % extremes.len()].clone(),
        };
    }
    with_checksums(&lines)
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_torn_or_altered_checkpoint_is_never_used(place in 0..CHECKPOINT_1.len() - 1, bit in 0..8u8) {
        prop_assert!(checkpoint::decode(&CHECKPOINT_1[..place]).is_err());
        let mut altered = CHECKPOINT_1.to_vec();
        altered[place] ^= 1 << bit;
        // A checksum may be in either case.
        prop_assert!(checkpoint::decode(&altered).is_err() || altered.eq_ignore_ascii_case(CHECKPOINT_1));
    }

    #[test]
    fn a_torn_history_loses_only_its_last_line(place in 0..HISTORY_1.len()) {
        let torn = &HISTORY_1[..place];
        let whole = &HISTORY_1[..HISTORY_1[..=place].iter().rposition(|&byte| byte == b'\n').unwrap_or(0)];
        prop_assert_eq!(read_history(torn).findings, read_history(whole).findings);
    }

    #[test]
    fn any_bytes_are_no_checkpoint_and_no_history(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        prop_assert!(checkpoint::decode(&bytes).is_err());
        let history = read_history(&[crate::history::header(), bytes].concat());
        prop_assert!(history.findings.is_empty() && history.actions.is_empty());
    }

    #[test]
    fn no_values_in_a_history_break_its_reader(changes in prop::collection::vec(any::<(usize, usize)>(), 1..40)) {
        let history = read_history(&with_other_values(HISTORY_1, &changes));
        prop_assert!(history.findings.iter().all(|finding| !finding.summary.is_empty()));
    }

    #[test]
    fn no_values_in_a_checkpoint_break_the_daemon(changes in prop::collection::vec(any::<(usize, usize)>(), 1..12)) {
        let mut machine = busy_machine();
        machine.restart(Stop::Killed, |machine| {
            let file = machine.outside.checkpoint.take().unwrap();
            machine.outside.checkpoint = Some(with_other_values(&file, &changes));
        });
        machine.repeat(2, MINUTE / 2, leak_a_zombie);
        prop_assert_eq!(machine.core.model.table.audit(), Ok(()));
        prop_assert!(views::tree(&machine.core, Within(None), None).is_ok());
        prop_assert!(!machine.status().findings.is_empty());
    }
}
