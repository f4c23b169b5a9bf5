//! The disk under the audit log is full.

use std::fs;

use reaper_tests::{ABANDON_BY_SIGKILL, END_EVERY_SLEEP, Lab, ProcessRow, container_id, needs};
use serde_json::Value;

use crate::checks::assert_serves;

#[test]
fn what_cannot_be_recorded_is_not_done() {
    needs!("tini", "unshare");
    let lab = Lab::default();
    lab.configure(END_EVERY_SLEEP);
    let script = r#"mkdir disk && mount -t tmpfs -o size=64k none disk || exit
        head -c 65536 /dev/zero > disk/filler
        exec "$@" --audit-log disk/audit.jsonl"#;
    let daemon = lab.daemon_through(&["unshare", "--mount", "sh"], script);
    let disk = format!("/proc/{}/cwd/disk", daemon.process.id());
    let _leak = lab.under_tini(&container_id(), ABANDON_BY_SIGKILL);
    let finding = lab.finding("abandoned", |_| true);
    let (id, orphan) = (finding["id"].as_str().unwrap(), finding["pids"][0].as_u64().unwrap());
    let is_alive = || ProcessRow::read(orphan as u32).is_some_and(|row| !row.is_zombie());

    daemon.wait_for_metric("reaper_actions_total", &[("result", "failed")], 1);
    daemon.wait_for_log("No space left on device");
    let by_hand = lab.reaper(&["clean", "--yes", id]).output().unwrap();
    let said = String::from_utf8_lossy(&[by_hand.stdout, by_hand.stderr].concat()).into_owned();
    assert!(!by_hand.status.success() && said.contains("No space left on device"), "{said}");
    assert!(is_alive());
    assert_serves(&lab, &daemon);

    lab.configure("");
    daemon.signal(rustix::process::Signal::HUP);
    fs::remove_file(format!("{disk}/filler")).unwrap();
    lab.text(&["clean", "--yes", id]);
    assert!(!is_alive());
    let audit = fs::read_to_string(format!("{disk}/audit.jsonl")).unwrap();
    let records = audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let results: Vec<_> = records.map(|record| record["result"].clone()).collect();
    assert_eq!(results, ["started", "done"]);
}
