//! No state folder stops a start or makes a finding, and reaper says what it skipped.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use reaper_tests::{Daemon, LEAK_A_ZOMBIE, Lab, needs, text};
use rustix::process::Signal;

/// It says so once in its log and in `notes`, and finds a new leak and nothing else.
#[track_caller]
fn assert_works_and_says(lab: &Lab, daemon: &Daemon, words: &str) {
    let leak = lab.under_deaf_init("new", LEAK_A_ZOMBIE);
    lab.finding_in(&leak, "unreaped-orphans");
    daemon.wait_for_log(words);
    let status = lab.json(&["status"]);
    assert!(status["notes"].to_string().contains(words), "{status:#}");
    assert_eq!(status["findings"].as_array().unwrap().len(), 1, "{status:#}");
    assert_eq!(daemon.log().matches(words).count(), 1);
}

/// Leaves a checkpoint with a finding whose processes have gone since.
fn with_old_state() -> Lab {
    let lab = Lab::default().with_leaks();
    let daemon = lab.daemon();
    let leak = lab.leak("worker");
    lab.finding_in(&leak.workload, "abandoned");
    daemon.stop(Signal::TERM);
    lab
}

#[test]
fn a_missing_or_open_folder_becomes_private() {
    needs!();
    let lab = Lab::default();
    let mode = |name| fs::metadata(lab.scratch.join(name)).unwrap().mode() & 0o777;
    for _ in 0..2 {
        lab.daemon().stop(Signal::TERM);
        assert_eq!([mode("state"), mode("state/checkpoint")], [0o700, 0o600]);
        fs::set_permissions(lab.scratch.join("state"), Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn a_folder_that_others_can_write_to_is_not_used_or_changed() {
    needs!("python3");
    let lab = Lab::default();
    let daemon = lab.daemon_with(&[
        "--zombie-grace",
        "1s",
        "--state-dir",
        lab.scratch.path().to_str().unwrap(),
    ]);
    assert_works_and_says(&lab, &daemon, "other users can write to it");
    assert_eq!(fs::metadata(lab.scratch.path()).unwrap().mode() & 0o777, 0o777);
}

#[test]
fn a_file_in_its_place() {
    needs!("python3");
    let lab = Lab::default();
    lab.scratch.write("state", "");
    let daemon = lab.daemon();
    assert_works_and_says(&lab, &daemon, "No state or history is kept");
    assert!(lab.text(&["doctor"]).contains("No state or history is kept"));
}

#[test]
fn torn_files() {
    needs!("python3", "tini");
    let lab = with_old_state();
    for entry in fs::read_dir(lab.scratch.join("state")).unwrap() {
        let file = fs::File::options().write(true).open(entry.unwrap().path()).unwrap();
        file.set_len(file.metadata().unwrap().len() * 2 / 3).unwrap();
    }
    let daemon = lab.daemon();
    assert_works_and_says(&lab, &daemon, "is damaged or cut short");
    daemon.stop(Signal::TERM);
    let history = lab.json(&["history"]);
    assert_eq!(history["findings"][0]["kind"], "unreaped-orphans");
    assert!(text(&history["notes"][0]).contains("damaged"), "{history}");
}

#[test]
fn a_checkpoint_from_a_newer_reaper_is_left_as_it_is() {
    needs!("python3");
    let lab = Lab::default();
    let newer = "c477d4ef {\"format\":\"reaper checkpoint\",\"version\":99}\nanything\n";
    fs::create_dir(lab.scratch.join("state")).unwrap();
    lab.scratch.write("state/checkpoint", newer);
    let daemon = lab.daemon();
    assert_works_and_says(&lab, &daemon, "has version 99, from a newer reaper");
    daemon.stop(Signal::TERM);
    assert_eq!(lab.scratch.read("state/checkpoint"), newer);
    assert_eq!(lab.json(&["history"])["findings"][0]["kind"], "unreaped-orphans");
}

#[test]
fn a_checkpoint_from_another_scope() {
    needs!("python3", "tini");
    let (old, lab) = (with_old_state(), Lab::default());
    fs::rename(old.scratch.join("state"), lab.scratch.join("state")).unwrap();
    assert_works_and_says(&lab, &lab.daemon(), "from a daemon with another --cgroup");
}

#[test]
fn a_folder_that_another_daemon_uses() {
    needs!("python3");
    let (other, lab) = (Lab::default(), Lab::default());
    let _first = other.daemon();
    std::os::unix::fs::symlink(other.scratch.join("state"), lab.scratch.join("state")).unwrap();
    let daemon = lab.daemon();
    assert_works_and_says(&lab, &daemon, "another daemon uses");
    other.wait_for_file("state/checkpoint");
    let theirs = other.scratch.read("state/checkpoint");
    daemon.stop(Signal::TERM);
    assert_eq!(other.scratch.read("state/checkpoint"), theirs);
    assert_eq!(fs::read_dir(other.scratch.join("state")).unwrap().count(), 1);
}

#[test]
fn a_read_only_folder_is_still_read() {
    needs!("python3", "tini", "unshare");
    let lab = with_old_state();
    let script = r#"mount --bind -o ro state state && exec "$@""#;
    let daemon = lab.daemon_through(&["unshare", "--mount", "sh"], script);
    assert!(daemon.log().contains("restored 1 open finding"));
    assert_works_and_says(&lab, &daemon, "The checkpoint could not be written");
}

#[test]
fn a_full_disk_is_used_again_once_it_has_room() {
    needs!("python3", "tini", "unshare");
    let lab = Lab::default().with_leaks();
    let script = r#"mkdir disk && mount -t tmpfs -o size=256k none disk || exit
        head -c 262144 /dev/zero > disk/filler
        exec "$@" --state-dir disk/state"#;
    let daemon = lab.daemon_through(&["unshare", "--mount", "sh"], script);
    assert_works_and_says(&lab, &daemon, "The checkpoint could not be written");
    daemon.wait_for_log("the history cannot be written now");

    let disk = format!("/proc/{}/cwd/disk", daemon.process.id());
    fs::remove_file(format!("{disk}/filler")).unwrap();
    let _leak = lab.leak("worker");
    reaper_tests::wait_until("the note to go", || lab.json(&["status"])["notes"][0].is_null());
    assert!(fs::exists(format!("{disk}/state/checkpoint")).unwrap());
    let files = fs::read_dir(format!("{disk}/state")).unwrap().map(|file| file.unwrap().path());
    let mut history = files.filter(|path| path.extension().is_some_and(|end| end == "log"));
    assert!(history.any(|path| fs::read_to_string(path).unwrap().contains("unreaped-orphans")));
}
