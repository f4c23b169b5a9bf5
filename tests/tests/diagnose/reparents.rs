//! The reparents that last, which are what the alert counts.

use reaper_tests::{Lab, Workload, needs, wait_until};

const LASTING: &str = "reaper_lasting_reparents_total";
const JOB: &str = "'sh', '-c', 'sleep 3; :'";

/// It starts `command` again and again, and ends each with `end`.
fn timing_out(lab: &Lab, command: &str, end: &str) -> Workload {
    let round =
        format!("job = subprocess.Popen([{command}], start_new_session=True); time.sleep(0.5)");
    let script = format!("import subprocess\nwhile True: {round}; {end}; job.wait()");
    lab.image("tini -- thumbs.py", &[("thumbs.py", &script)])
}

#[test]
fn a_killed_shells_child_lasts_and_leads_to_the_fix_and_after_either_fix_none_does() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon_with(&["--zombie-grace=2s", "--orphan-grace=60s"]);
    let reaper = lab.reaper(&[]).get_program().to_owned();
    let leaking = timing_out(&lab, JOB, "job.kill()");
    let fixed = [
        timing_out(&lab, JOB, "os.killpg(job.pid, 9)"),
        timing_out(&lab, &format!("{reaper:?}, 'run', '--', {JOB}"), "job.kill()"),
    ];
    let count =
        |name, workload: &Workload| daemon.metrics().sum(name, &[("cgroup", workload.path())]);
    wait_until("every program's rounds", || {
        count(LASTING, &leaking) >= Some(10)
            && count("reaper_reparents_total", &fixed[1]) >= Some(10)
    });
    for workload in &fixed {
        assert_eq!(count(LASTING, workload).unwrap_or(0), 0);
    }
    let source = [("cgroup", leaking.path()), ("at_fault", "thumbs.py")];
    assert!(daemon.metrics().sum("reaper_top_source_reparents", &source) >= Some(10));
    assert!(lab.findings().is_empty());
    let printed = lab.text(&["status"]);
    assert_eq!(printed.matches("thumbs.py > sh > sleep").count(), 1, "{printed}");
    assert!(printed.contains(" fix ") && !printed.contains("No leaks"), "{printed}");
}
