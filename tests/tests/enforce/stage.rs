//! Leaks to act on, rules to act by, and what reaper says that it did.

use std::cell::Cell;
use std::io::{Read, Write};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};

use reaper_tests::{Cgroup, Daemon, Hierarchies, Lab, PATIENCE, Workload, wait_for};
use rustix::process::Signal;
use serde_json::Value;

use crate::held::Held;

pub const GRACES: [&str; 4] = ["--zombie-grace", "300ms", "--orphan-grace", "300ms"];
pub const EVERY_KIND: &str = r#"kinds = ["abandoned", "output-held", "multiplying"]"#;

const OWNER: &str = r#"sh -c "$1" & wait"#;
/// Each is `sleep` under another name.
const PROGRAMS: &str = "canary containerd-shim helper innocent jail keeper visitor worker";

/// Declare it first, so that it is dropped last.
pub struct Stage {
    lab: Lab,
    containers: Cell<u32>,
}

/// An abandoned tree.
pub struct Leak {
    pub root: Held,
    pub workload: Workload,
}

impl Deref for Stage {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Stage {
    pub fn new() -> Self {
        Self::on(Hierarchies::All)
    }

    /// On a hybrid host runc picks a place of its own in the v2 hierarchy.
    pub fn for_runc() -> Self {
        Self::on(Hierarchies::PidsOnly)
    }

    fn on(hierarchies: Hierarchies) -> Self {
        let stage = Self { lab: Lab::on(hierarchies), containers: Cell::new(0) };
        stage.scratch.write("owner.sh", OWNER);
        PROGRAMS.split(' ').for_each(|name| stage.alias("/bin/sleep", name));
        stage.configure("[enforce]\nterm_grace = \"500ms\"");
        stage
    }

    pub fn alias(&self, program: &str, name: &str) {
        std::os::unix::fs::symlink(program, self.scratch.join(name)).unwrap();
    }

    /// `settings` follow `[enforce]`. The rule for [`Self::control`] comes after `rules`.
    pub fn policy(&self, settings: &str, rules: &[&str]) {
        let mut toml = format!("[enforce]\nterm_grace = \"500ms\"\n{settings}\n");
        for rule in rules.iter().chain([&"name = \"canary\""]) {
            let after = if rule.contains("after =") { "" } else { "after = \"0s\"" };
            toml += &format!("[[enforce.rule]]\naction = \"terminate\"\n{after}\n{rule}\n");
        }
        self.configure(&toml);
    }

    pub fn enforce(&self, rules: &[&str]) {
        self.policy("mode = \"on\"", rules);
    }

    /// `ignore` is the body of an `[[ignore]]` entry.
    pub fn enforce_ignoring(&self, ignore: &str, rules: &[&str]) {
        self.policy(&format!("mode = \"on\"\n[[ignore]]\n{ignore}"), rules);
    }

    /// A rule that selects whatever is abandoned here.
    pub fn everywhere(&self) -> String {
        format!("cgroup = \"{}/*\"", self.scope.path())
    }

    pub fn start(&self) -> Daemon {
        self.daemon_with(&GRACES)
    }

    /// A cgroup name that makes a workload a container.
    pub fn container_id(&self) -> String {
        format!("{:064x}", 0xc0ffee00 + self.containers.replace(self.containers.get() + 1))
    }

    /// A container in which `owner.sh` runs `job`, under tini.
    pub fn owned(&self, job: &str) -> Workload {
        self.owned_in(&self.container_id(), job)
    }

    pub fn owned_in(&self, cgroup: &str, job: &str) -> Workload {
        let script = r#"sh owner.sh "$0"; exec sleep infinity"#;
        self.workload(cgroup, &["tini", "--", "sh", "-c", script, job])
    }

    /// A container with one abandoned process of this name.
    pub fn leak(&self, name: &str) -> Leak {
        abandon(self.owned(&format!("exec ./{name} 600")), name)
    }

    /// Leaks a canary and waits for its rule's verdict. By then earlier findings have had theirs.
    pub fn control(&self) -> Value {
        let canary = self.leak("canary");
        self.last_record(&canary.workload)
    }

    #[track_caller]
    pub fn finding_in(&self, workload: &Workload, kind: &str, count: usize) -> String {
        let is_it = |one: &Value| one["cgroup"] == workload.path() && one["count"] == count;
        text(&self.finding(kind, is_it)["id"]).into()
    }

    /// `reaper clean --json`, with the exit code checked against the result.
    #[track_caller]
    pub fn clean(&self, finding: &str, flags: &[&str]) -> Value {
        action_from(self.clean_command(finding, flags).spawn().unwrap())
    }

    pub fn clean_command(&self, finding: &str, flags: &[&str]) -> Command {
        let mut command = self.reaper(&[&["clean", finding, "--json"], flags, &GRACES].concat());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Returns once `reaper clean` has shown its plan and asked.
    pub fn ask(&self, finding: &str) -> Question {
        let mut child = self.clean_command(finding, &[]).stdin(Stdio::piped()).spawn().unwrap();
        let (mut shown, mut byte) = (Vec::new(), [0]);
        while !shown.ends_with(b"Go ahead? [y/N] ") {
            let read = child.stderr.as_mut().unwrap().read_exact(&mut byte);
            assert!(read.is_ok(), "no question came: {}", String::from_utf8_lossy(&shown));
            shown.push(byte[0]);
        }
        Question { child, plan: String::from_utf8(shown).unwrap() }
    }

    /// The audit log's whole lines.
    pub fn records(&self) -> Vec<Value> {
        let log = self.scratch.read("audit.jsonl");
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for an action in this workload to be over.
    #[track_caller]
    pub fn last_record(&self, workload: &Workload) -> Value {
        let is_it = |one: &Value| one["cgroup"] == workload.path() && one["result"] != "started";
        wait_for("an action's last record", || self.records().into_iter().find(is_it))
    }

    #[track_caller]
    pub fn assert_no_record(&self, workload: &Workload) {
        let record = self.records().into_iter().find(|one| one["cgroup"] == workload.path());
        assert_eq!(record, None);
    }

    /// A shell command that runs reaper confined to this lab, from inside a container.
    pub fn reaper_in_a_script(&self) -> String {
        let command = self.reaper(&[]);
        let variables = command
            .get_envs()
            .map(|(name, value)| format!("{}='{}' ", name.display(), value.unwrap().display()));
        format!("env {}./reaper", variables.collect::<String>())
    }

    /// A container with a daemon of its own, which reports the PIDs of that namespace.
    pub fn with_daemon_inside(&self, init: &[&str], script: &str) -> Workload {
        let daemon =
            format!("{} daemon {} 2>inner.log", self.reaper_in_a_script(), GRACES.join(" "));
        let script =
            format!("{daemon} & until grep -qs ready: inner.log; do sleep 0.1; done; {script}");
        let workload =
            self.workload(&self.container_id(), &[init, &["sh", "-c", &script]].concat());
        wait_for("the daemon inside", || self.scratch.read("inner.log").find("ready:"));
        workload
    }

    /// Stops the daemon and overfills its ring, so that it misses all until it gets SIGCONT.
    pub fn blind(&self, daemon: &Daemon, workload: &Workload) {
        daemon.signal(Signal::STOP);
        // Each SIGHUP is a record, and these are several times what the ring holds.
        let flood = "import os, signal\nsignal.signal(1, lambda *_: None)\n\
                     for _ in range(100_000): os.kill(os.getpid(), 1)";
        self.scratch.write("flood.py", flood);
        self.enter(workload, "python3 flood.py");
    }

    /// Runs a shell script in a container, to its end.
    pub fn enter(&self, workload: &Workload, script: &str) {
        let script = format!("cd {}; {script}", self.scratch.path().display());
        let command = self.command(&["sh", "-c", &script]);
        workload.container.enter(&workload.cgroup, command).unwrap().wait().unwrap();
    }
}

/// Waits for the root to run, and kills its owner.
#[track_caller]
pub fn abandon(workload: Workload, root: &str) -> Leak {
    let root = Held::find(&workload, root);
    Held::find(&workload, "owner.sh").kill();
    Leak { root, workload }
}

pub struct Question {
    child: Child,
    pub plan: String,
}

impl Question {
    #[track_caller]
    pub fn answer(mut self, answer: &str) -> Value {
        self.child.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
        action_from(self.child)
    }
}

#[track_caller]
pub fn action_from(clean: Child) -> Value {
    let output = clean.wait_with_output().unwrap();
    let Ok(action) = serde_json::from_slice::<Value>(&output.stdout) else {
        panic!("reaper clean: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    };
    let is_well = matches!(text(&action["result"]), "done" | "dry-run");
    assert_eq!(output.status.code(), Some(if is_well { 0 } else { 1 }), "{action:#}");
    action
}

#[track_caller]
pub fn await_log(daemon: &Daemon, words: &str) {
    let found = reaper_sandbox::poll(PATIENCE, || daemon.log().find(words));
    assert!(found.is_some(), "the daemon never said: {words}");
}

/// Waits until the daemon says why the first rule leaves this tree.
#[track_caller]
pub fn await_spared(daemon: &Daemon, root: &Held, reason: &str) {
    await_log(daemon, &format!("(PID {}): {reason}", root.pid));
    root.assert_alive();
}

#[track_caller]
pub fn assert_result(action: &Value, result: &str) {
    assert_eq!(action["result"], result, "{action:#}");
}

#[track_caller]
pub fn assert_refused(action: &Value, words: &str) {
    assert_result(action, "refused");
    assert!(text(&action["refusal"]).contains(words), "{action:#}");
}

/// `list` is `spared` or `survivors`.
#[track_caller]
pub fn assert_listed(action: &Value, list: &str, process: &Held, reason: &str) {
    let is_it = |one: &Value| one["pid"] == process.pid && text(&one["reason"]).contains(reason);
    assert!(action[list].as_array().unwrap().iter().any(is_it), "{}: {action:#}", process.pid);
    process.assert_alive();
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Sorted.
pub fn pids(processes: &Value) -> Vec<u32> {
    let processes = processes.as_array().unwrap().iter();
    let mut pids: Vec<_> = processes.map(|one| one["pid"].as_u64().unwrap() as u32).collect();
    pids.sort_unstable();
    pids
}

pub fn planned(action: &Value) -> Vec<u32> {
    action["trees"].as_array().unwrap().iter().flat_map(|tree| pids(&tree["members"])).collect()
}

/// A shell command that moves its shell, or the PID given, into the cgroup.
pub fn move_into(cgroup: &Cgroup, pid: &str) -> String {
    let [pids, other] = [cgroup.pids_directory(), cgroup.directory()].map(|one| one.display());
    format!("echo {pid} >{pids}/cgroup.procs; echo {pid} >{other}/cgroup.procs")
}
