//! How the core's work and memory grow with its population. Instructions do not vary by chance.

use std::process::Command;

use reaper_tests::{Scratch, Selection};

use crate::report::Report;

/// Each of a population may cost this much more than each of a quarter of it. Sorting gives 1.14,
/// and quadratic growth 4.
const LINEAR: f64 = 1.25;

pub fn measure(_: &Selection, report: &mut Report) {
    let scratch = Scratch::default();
    let program = scratch.install("core-alone", "core-alone");
    for (what, size) in
        [("zombies", 100_000), ("orphans", 100_000), ("processes", 100_000), ("workloads", 2000)]
    {
        let peak = printed(Command::new(&program).args([what, &size.to_string()]));
        let peak = peak.trim().parse::<f64>().unwrap() / 1024.0;
        report.at_most(&format!("peak memory with {size} {what}"), peak, "MiB", 128.0);
        let [quarter, all] = [size / 4, size].map(|size| {
            let counts = scratch.join("counts");
            let mut valgrind = Command::new("valgrind");
            valgrind.args(["--tool=cachegrind", "--cache-sim=no"]);
            valgrind.arg(format!("--cachegrind-out-file={}", counts.display()));
            printed(valgrind.arg(&program).args([what, &size.to_string()]));
            let counts = scratch.read("counts");
            let total = counts.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap();
            total.trim().parse::<f64>().unwrap() / f64::from(size)
        });
        report.figure("  instructions for each", all / 1000.0, "k");
        report.at_most(&format!("  of {what}, all / a quarter"), all / quarter, "x", LINEAR);
    }
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
