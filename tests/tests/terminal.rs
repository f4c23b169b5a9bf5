//! The commands that people look at, in a real terminal of 80 by 24.

use std::process::Command;

use reaper_tests::{Lab, PATIENCE, needs};

const LEAK: &str = "timeout --foreground -s KILL 0.1 sh -c 'sleep 0.5; true'";

/// A tmux server of our own, whose shell is confined to the lab.
struct Terminal<'a>(&'a Lab);

impl<'a> Terminal<'a> {
    fn open(lab: &'a Lab) -> Self {
        let terminal = Self(lab);
        let mut server = terminal.tmux(&[
            "-u",
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "sh",
        ]);
        lab.confine(&mut server);
        assert!(server.env_remove("NO_COLOR").status().unwrap().success());
        terminal
    }

    fn tmux(&self, words: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command
            .arg("-S")
            .arg(self.0.scratch.join("tmux"))
            .args(words)
            .current_dir(self.0.scratch.path());
        command
    }

    fn press(&self, keys: &[&str]) {
        assert!(self.tmux(&["send-keys"]).args(keys).status().unwrap().success());
    }

    /// Gives the screen, with its escape sequences.
    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        let screen = |flags| {
            String::from_utf8(self.tmux(&["capture-pane", flags]).output().unwrap().stdout).unwrap()
        };
        let found = reaper_sandbox::poll(PATIENCE, || screen("-p").contains(text).then_some(()));
        assert!(found.is_some(), "no {text:?} on the screen:\n{}", screen("-p"));
        screen("-pe")
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]).status();
    }
}

#[test]
fn top_drills_down_to_the_finding_and_the_tree_and_restores_the_terminal() {
    needs!("tmux", "python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let _workloads = (lab.under_tini("healthy", "true"), lab.under_deaf_init("leaking", LEAK));
    let terminal = Terminal::open(&lab);
    terminal.press(&["./reaper top; echo ended with $?; stty -a | grep -o ' icanon'", "Enter"]);
    terminal.wait_for(">WARN");
    terminal.wait_for("1 zombie is not collected");
    terminal.press(&["Enter"]);
    terminal.wait_for("run under an init");
    terminal.press(&["t"]);
    terminal.wait_for("dead, killed by timeout (SIGKILL)");
    terminal.press(&["q"]);
    terminal.wait_for("ended with 0\n icanon");
}

#[test]
fn top_works_with_no_daemon_and_ends_on_ctrl_c() {
    needs!("tmux", "python3");
    let lab = Lab::default();
    let _workload = lab.under_deaf_init("leaking", LEAK);
    let terminal = Terminal::open(&lab);
    terminal.press(&["./reaper top --zombie-grace 1s; echo ended with $?", "Enter"]);
    terminal.wait_for("(no daemon) 1 finding");
    terminal.press(&["C-c"]);
    terminal.wait_for("ended with 0");
}

#[test]
fn top_without_a_terminal_points_to_status() {
    needs!();
    let output = Lab::default().reaper(&["top"]).output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("`reaper status`"));
}

#[test]
fn status_has_colour_only_on_a_terminal_and_only_if_wanted() {
    needs!("tmux", "python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let _workload = lab.under_deaf_init("leaking", LEAK);
    lab.finding("unreaped-orphans", |_| true);
    assert!(!lab.text(&["status"]).contains('\x1b'));
    let terminal = Terminal::open(&lab);
    terminal.press(&["NO_COLOR=1 ./reaper status; echo plain $?", "Enter"]);
    assert!(!terminal.wait_for("plain 0").contains('\x1b'));
    terminal.press(&["clear; ./reaper status --check; echo checked $?", "Enter"]);
    assert!(terminal.wait_for("checked 1").contains("\x1b[33mWARNING"));
}
