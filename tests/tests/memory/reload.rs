//! `reaper reload`, `--watch-config`, and where the daemon's mode shows.

use std::fs;
use std::os::unix::fs::symlink;

use reaper_tests::{Daemon, Lab, assert_fits, needs};
use serde_json::json;

const BAD: &str = "[enforce]\nmode = \"dryrun\"\n";
const DRY_RUN: &str = "[enforce]\nmode = \"dry-run\"\n";

#[track_caller]
fn assert_runs_in(lab: &Lab, daemon: &Daemon, mode: &str, has_failed: bool) {
    daemon.wait_for_metric("reaper_config_last_reload_successful", &[], u64::from(!has_failed));
    daemon.wait_for_metric("reaper_enforcement_mode", &[("mode", mode)], 1);
    assert_eq!(daemon.metrics().sum("reaper_enforcement_mode", &[]), Some(1));
    let error = if has_failed { json!("~line 2") } else { json!(null) };
    assert_fits(&lab.json(&["status"]), json!({"daemon": {"mode": mode, "reload_error": error}}));
    let words = if mode == "off" { "enforcement is off" } else { "enforcement is a dry run" };
    for command in ["status", "doctor"] {
        let output = lab.reaper(&[command]).output().unwrap();
        let shown = String::from_utf8_lossy(&output.stdout);
        assert!(shown.contains(words), "{shown}");
        assert_eq!(shown.contains("last reload failed"), has_failed, "{shown}");
    }
}

#[test]
fn reload_says_whether_it_worked() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    assert_runs_in(&lab, &daemon, "off", false);

    lab.configure(BAD);
    let bad = lab.reaper(&["reload"]).output().unwrap();
    let said = String::from_utf8_lossy(&bad.stderr);
    assert!(bad.status.code() == Some(3) && said.contains("line 2"), "{bad:?}");
    assert_runs_in(&lab, &daemon, "off", true);
    let clean = lab.reaper(&["clean", "f-0"]).output().unwrap();
    assert!(String::from_utf8_lossy(&clean.stderr).contains("line 2"), "{clean:?}");

    lab.configure(DRY_RUN);
    assert_eq!(lab.text(&["reload"]), "Reloaded: enforcement is a dry run, with 0 rules.\n");
    assert_runs_in(&lab, &daemon, "dry-run", false);
}

#[test]
fn reload_with_no_daemon_fails() {
    needs!();
    let output = Lab::default().reaper(&["reload"]).output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no daemon answers"));
}

#[test]
fn watch_config_follows_a_swapped_link_and_a_write_in_place() {
    needs!();
    let lab = Lab::default();
    // As the kubelet updates a ConfigMap.
    let publish = |folder: &str, text: &str| {
        fs::create_dir(lab.scratch.join(folder)).unwrap();
        lab.scratch.write(&format!("{folder}/file"), text);
        symlink(folder, lab.scratch.join("..new")).unwrap();
        fs::rename(lab.scratch.join("..new"), lab.scratch.join("..data")).unwrap();
    };
    publish("first", "");
    fs::remove_file(lab.scratch.join("reaper.toml")).unwrap();
    symlink("..data/file", lab.scratch.join("reaper.toml")).unwrap();
    let daemon = lab.daemon_with(&["--watch-config"]);

    publish("second", DRY_RUN);
    assert_runs_in(&lab, &daemon, "dry-run", false);
    publish("third", BAD);
    assert_runs_in(&lab, &daemon, "dry-run", true);
    lab.configure("");
    assert_runs_in(&lab, &daemon, "off", false);
    assert_eq!(daemon.log().matches("reloaded the configuration").count(), 2);
}
