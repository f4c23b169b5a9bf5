//! The file, the variables and the flags.

use reaper_tests::{ABANDON_A_SLEEP, Daemon, LEAK_A_ZOMBIE, Lab, assert_fits, needs, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::control::assert_nothing_was_found;

fn reload(lab: &Lab, daemon: &Daemon, toml: &str, answer: &str) {
    let before = daemon.log().matches(answer).count();
    lab.configure(toml);
    daemon.signal(Signal::HUP);
    wait_until(answer, || daemon.log().matches(answer).count() > before);
}

#[test]
fn a_flag_beats_its_variable_which_beats_the_file() {
    needs!();
    let lab = Lab::default();
    lab.configure("\u{feff}[observe]\r\nzombie_grace = \"5 min\"\r\norphan_grace = \"7m\"\r\n");
    for (variable, flags, zombies) in [
        (None, &[][..], "5m"),
        (Some("40s"), &[], "40s"),
        (Some("40s"), &["--zombie-grace", "3s"], "3s"),
    ] {
        let mut command = lab.reaper(&["daemon"]);
        command.args(flags).envs(variable.map(|value| ("REAPER_ZOMBIE_GRACE", value)));
        let daemon = Daemon::start(command, lab.scratch.join("daemon.log"));
        let settings = format!("zombies count after {zombies} and orphans after 7m");
        assert!(daemon.log().contains(&settings), "{}", daemon.log());
        reload(&lab, &daemon, &lab.scratch.read("reaper.toml"), &settings);
    }
}

#[test]
fn an_ignore_entry_covers_its_name_cgroup_or_kind() {
    needs!("python3", "tini");
    let lab = Lab::default();
    lab.configure(
        "[[ignore]]\nname = 'tai?'\n[[ignore]]\ncgroup = '*/batch'\n\
         [[ignore]]\ncgroup = '*/lazy'\nkinds = ['unreaped-orphans']",
    );
    let daemon = lab.daemon();
    let _by_name = lab.under_tini("cache", "sh -c 'tail -f /dev/null & exit 1'; : >a");
    let _by_cgroup =
        lab.under_deaf_init("batch", &format!("{LEAK_A_ZOMBIE}; {ABANDON_A_SLEEP}; : >b"));
    let lazy = lab
        .under_deaf_init("lazy", &format!("{LEAK_A_ZOMBIE}; mkfifo c; cat c; {ABANDON_A_SLEEP}"));
    ["a", "b", "c"].into_iter().for_each(|file| lab.wait_for_file(file));
    assert_nothing_was_found(&lab, &daemon);
    lab.scratch.write("c", "");
    lab.expect_finding(json!({"kind": "abandoned", "cgroup": lazy.path()}));
    daemon.wait_for_metric("reaper_zombies", &[("cgroup", lazy.path())], 1);
}

#[test]
fn a_reload_applies_a_good_file_and_survives_a_bad_one() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let graces = "[observe]\nzombie_grace = '1s'\norphan_grace = '1s'\n";
    lab.configure(graces);
    let daemon = lab.daemon_with(&[]);
    let _workload = lab.under_tini("cache", "sh -c 'tail -f /dev/null & exit 1'");
    let id = lab.expect_finding(json!({"kind": "abandoned"}))["id"].clone();

    let ignoring = format!("{graces}[[ignore]]\nname = 'tail'\n");
    reload(&lab, &daemon, &ignoring, "reloaded the configuration");
    let ignored =
        json!({"findings": [], "resolved": [{"id": id, "resolved": {"reason": "ignored"}}]});
    assert_fits(&lab.json(&["status"]), ignored);

    reload(&lab, &daemon, "[observe]\norphan_grase = '1h'\n", "keeping the old configuration");
    assert!(daemon.log().contains("reaper.toml, line 2"), "{}", daemon.log());
    // The commands read the file too. The daemon does so only at a SIGHUP.
    lab.configure("");
    let canary = lab.under_tini("canary", ABANDON_A_SLEEP);
    lab.expect_only_finding(json!({"kind": "abandoned", "cgroup": canary.path()}));

    reload(&lab, &daemon, graces, "reloaded the configuration");
    lab.expect_finding(json!({"id": id}));
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    needs!();
    let lab = Lab::default();
    let refusal = |command: &mut std::process::Command, code, cause: &str| {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    };
    refusal(lab.reaper(&["status"]).env("REAPER_ORPHAN_GRACE", "60"), 2, "needs a unit");
    refusal(&mut lab.reaper(&["status", "--config", "/nonexistent.toml"]), 3, "/nonexistent.toml");
    lab.configure("[observe]\n\nzombie_grace = 15s\n");
    for command in ["daemon", "status"] {
        refusal(&mut lab.reaper(&[command]), 3, "reaper.toml, line 3");
    }
}
