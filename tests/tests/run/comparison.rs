//! Produces the table in `docs/run.md`: the same leaks under four wrappers.

use reaper_tests::{Solo, User, needs, signal, wait_for};
use rustix::process::Signal;

use crate::shapes::{QUICK, SHAPES};

/// The usual hand-written runner: the job gets its own process group, which is killed at the end.
const GROUP_KILL: &str = r#"set -m; trap 'kill -KILL -- -$!' EXIT; trap exit TERM; "$@" & wait"#;

const ENDINGS: [(&str, Option<Signal>); 3] = [
    ("command exits", None),
    ("wrapper gets SIGTERM", Some(Signal::TERM)),
    ("wrapper gets SIGKILL", Some(Signal::KILL)),
];

fn survives(wrapper: &str, shape: &str, ending: Option<Signal>) -> bool {
    let solo = Solo::for_scripts(User::Nobody);
    solo.scratch.write("group-kill.sh", GROUP_KILL);
    // The leaks are all `sleep`. The command is not, so that it is not counted as one.
    let rest = if ending.is_some() { ": >ready; exec tail -f /dev/null" } else { ": >ready" };
    solo.job(&format!("{shape}\n{rest}"));
    let mut caller = solo.start(&format!("{wrapper} sh job.sh; :"));
    solo.scratch.wait_for_file("ready");
    if let Some(ending) = ending {
        let wrapper = solo.living().into_iter().find(|row| row.parent == caller.pid());
        signal(wrapper.unwrap().pid, ending);
    }
    caller.wait();
    // A signal wakes its target at once, so when everything sleeps, no death is under way.
    wait_for("the survivors to settle", || {
        let living = solo.living();
        let is_settled =
            living.iter().all(|row| matches!(row.state, 'S' | 'T') && row.comm != "run-keeper");
        is_settled.then(|| living.iter().any(|row| row.comm == "sleep"))
    })
}

#[test]
fn the_table_in_the_docs_is_what_happens() {
    needs!("setpriv", "timeout", "bash", "tini");
    let reaper = format!("reaper run {QUICK}");
    let wrappers = ["timeout -k 1 1h", "bash group-kill.sh", "tini -s -g --", &reaper];
    let mut table = String::from(
        "| Ending | Leak | `timeout` | group kill | `tini -s -g` | `reaper run` |\n\
         |---|---|---|---|---|---|\n",
    );
    for (ending_name, ending) in ENDINGS {
        for (shape_name, shape) in SHAPES {
            let survivals = wrappers.map(|wrapper| survives(wrapper, shape, ending));
            assert!(!survivals[3], "{shape_name} survived reaper run when the {ending_name}");
            let cells = survivals.map(|survives| if survives { "survives" } else { "**ended**" });
            table += &format!("| {ending_name} | {shape_name} | {} |\n", cells.join(" | "));
        }
    }
    println!("{table}");
    assert!(include_str!("../../../docs/run.md").contains(&table), "docs/run.md has another table");
}
