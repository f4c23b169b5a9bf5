//! A browser runs, writes and listens all the time, and none of that is use.

use reaper_tests::{Lab, PATIENCE, container_id, needs};

const BROWSER: &str = "HOME=$PWD TMPDIR=$PWD chromium --headless --no-sandbox --disable-gpu \
    --disable-quic --no-first-run --disable-background-networking --disable-component-update \
    --disable-sync --disable-dev-shm-usage --user-data-dir=profile --remote-debugging-port=0 \
    about:blank";
/// For an emulated machine.
const SLOWER: u32 = 10;

#[test]
fn a_rule_that_names_an_abandoned_chromium_ends_it() {
    needs!("chromium");
    let lab = Lab::default().with_families();
    lab.enforce(&["name = 'chromium'\napp_adopter = true"]);
    let _daemon = lab.daemon();
    lab.scratch.write("launcher.sh", format!("{BROWSER} &\nwait"));
    let workload = lab.under_adopter(&container_id(), "reaping", "sh launcher.sh; :");
    let listens = || lab.scratch.join("profile/DevToolsActivePort").exists().then_some(());
    assert!(
        reaper_sandbox::poll(PATIENCE * SLOWER, listens).is_some(),
        "{}",
        lab.scratch.read("workloads.log")
    );
    workload.find("launcher.sh").kill();
    let has_acted = || lab.records().into_iter().find(|record| record["result"] != "started");
    let action = reaper_sandbox::poll(PATIENCE * SLOWER, has_acted);
    let action = action.unwrap_or_else(|| panic!("{}", lab.text(&["status"])));
    assert_eq!(action["trees"][0]["members"][0]["name"], "chromium");
    assert!(action["freed"].as_array().unwrap().len() > 2, "{action:#}");
}
