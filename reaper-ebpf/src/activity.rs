//! How much each thread has run and written. A snapshot has only leaders, which may well sleep.

use reaper_common::layout::Fact::{self, *};
use reaper_common::record::{Activity, Header, flag, kind};
use reaper_common::usage::activity_flag::{BLOCKED, HIDES_WRITES, LISTED};

use crate::memory::{has, member};
use crate::output::Output;
use crate::snapshot::{TaskContext, state_flags};
use crate::{scope, traffic};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn activity(context: &TaskContext) -> i32 {
    let Some((task, output)) = context.open::<false>() else { return 0 };
    if !scope::is_watched(task) {
        return 0;
    }
    let mut found = Activity {
        header: Header { kind: kind::ACTIVITY, value: 0, time: 0 },
        process: task.leader().key(),
        runtime: task.member(TaskRuntime),
        written: total(task.0, TaskWritten) + total(task.0, TaskDirtied),
        sockets: 0,
    };
    if state_flags(task) == flag::BLOCKED {
        found.header.value |= BLOCKED;
    }
    if !has(TaskWritten) {
        found.header.value |= HIDES_WRITES;
    }
    if task.is_leader() {
        let signal = task.signal();
        found.runtime += member::<u64>(signal, SignalRuntime);
        found.written += total(signal, SignalWritten) + total(signal, SignalDirtied);
        if let Some(sockets) = traffic::sockets_used_by(task) {
            found.sockets = sockets;
            found.header.value |= LISTED;
        }
    }
    output.send(&found);
    0
}

#[inline(always)]
fn total(object: u64, counter: Fact) -> u64 {
    if has(counter) { member(object, counter) } else { 0 }
}
