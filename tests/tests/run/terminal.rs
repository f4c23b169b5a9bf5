//! Job control and full-screen programs, under a real pty.

use reaper_tests::{Solo, as_both_users, needs, signal, wait_until};
use rustix::process::Signal;

use crate::pty::{CTRL_C, CTRL_Z, Terminal};
use crate::shapes::QUICK;

fn wait_for_state(solo: &Solo, comm: &str, state: char) {
    wait_until(&format!("{comm} in state {state}"), || solo.process(comm).state == state);
}

#[test]
fn ctrl_c_ends_the_command_its_leftovers_and_the_shells_loop() {
    needs!("bash");
    as_both_users(|solo| {
        solo.job("leave_sleep setsid; stay");
        let mut terminal = Terminal::with_shell(solo);
        terminal.enter(&format!("bash -c 'while :; do reaper run {QUICK} sh job.sh; done'"));
        solo.scratch.wait_for_file("ready");
        terminal.press(CTRL_C);
        assert_eq!(terminal.status(), 130);
        assert_eq!(solo.processes().len(), 1, "only the shell");
    });
}

#[test]
fn a_command_that_handles_ctrl_c_gets_it_once_and_carries_on() {
    as_both_users(|solo| {
        let wrapper = "reaper run --grace 0 --term-grace 0 run-fixture print-signals";
        let mut terminal = Terminal::running(solo, wrapper);
        terminal.screen.wait_for_text("ready");
        terminal.press(CTRL_C);
        terminal.screen.wait_for_text("got 2\r\n");
        terminal.resize(30);
        terminal.screen.wait_for_text("got 28\r\n");
        // These take the wrapper's path, so a duplicate or a kill would have come before them.
        for signal in [Signal::IO, Signal::SYS] {
            terminal.session.signal(signal);
            terminal.screen.wait_for_text(&format!("got {}\r\n", signal.as_raw()));
        }
        assert_eq!(terminal.screen.text().matches("got").count(), 4);
    });
}

#[test]
fn ctrl_z_bg_and_fg_work_also_when_nested() {
    needs!("bash");
    for wrapper in ["reaper run", "reaper run reaper run"] {
        as_both_users(|solo| {
            let mut terminal = Terminal::with_shell(solo);
            terminal.enter(&format!("{wrapper} tr a-z A-Z"));
            wait_for_state(solo, "tr", 'S');
            for word in ["once", "twice"] {
                terminal.press(CTRL_Z);
                assert_eq!(terminal.status(), 148);
                wait_for_state(solo, "tr", 'T');
                // Reading in the background stops it again, with SIGTTIN.
                terminal.enter("bg; until jobs -l | grep -q 'tty input'; do sleep 0.01; done");
                assert_eq!(terminal.status(), 0);
                terminal.enter("fg");
                wait_for_state(solo, "tr", 'S');
                terminal.press(&format!("{word}\n"));
                terminal.screen.wait_for_text(&word.to_uppercase());
            }
            terminal.press("\x04");
            assert_eq!(terminal.status(), 0);
        });
    }
}

#[test]
fn the_wrapper_follows_a_command_that_is_stopped_and_continued_alone() {
    needs!("bash");
    as_both_users(|solo| {
        let mut terminal = Terminal::with_shell(solo);
        terminal.enter("reaper run sleep 1000");
        let command = solo.process("sleep").pid;
        signal(command, Signal::STOP);
        assert_eq!(terminal.status(), 148);
        signal(command, Signal::CONT);
        wait_for_state(solo, "reaper", 'S');
    });
}

#[test]
fn a_full_screen_program_can_be_suspended_and_resumed() {
    needs!("bash", "less");
    as_both_users(|solo| {
        let mut terminal = Terminal::with_shell(solo);
        let calls = [
            ("seq 1000 1099 >lines; less lines", "seq 2000 2099 >lines; reaper run less lines"),
            ("seq 3000 3099 | less", "seq 4000 4099 | reaper run less"),
        ];
        for (bare, wrapped) in calls {
            assert_eq!(page(solo, &mut terminal, bare), page(solo, &mut terminal, wrapped));
        }
        // The terminal stays with the whole pipeline, not with the wrapped part of it.
        page(solo, &mut terminal, "reaper run seq 5000 5099 | less");
    });
}

/// Pages a hundred numbers with a Ctrl-Z on the way, and gives the shell's status at that point.
fn page(solo: &Solo, terminal: &mut Terminal, call: &str) -> u8 {
    let first: u32 = call.split(' ').find_map(|word| word.parse().ok()).unwrap();
    terminal.enter(call);
    terminal.screen.wait_for_text(&(first + 22).to_string());
    wait_for_state(solo, "less", 'S');
    wait_until("seq to be collected", || solo.processes().iter().all(|row| row.comm != "seq"));
    terminal.press(CTRL_Z);
    let status = terminal.status();
    assert!(!terminal.is_raw());
    terminal.enter("fg");
    wait_until("the pager to take the terminal", || terminal.is_raw());
    wait_for_state(solo, "less", 'S');
    terminal.press("G");
    terminal.screen.wait_for_text(&(first + 98).to_string());
    terminal.press("q");
    assert_eq!(terminal.status(), 0);
    status
}

#[test]
fn an_interactive_shell_does_its_own_job_control_inside() {
    needs!("bash");
    as_both_users(|solo| {
        let shell = "env 'PS1=[inner $?]' bash --norc --noediting -i";
        let mut terminal = Terminal::running(solo, &format!("reaper run {QUICK} {shell}"));
        terminal.enter("setsid -f tail -f /dev/null; sleep 1000");
        wait_for_state(solo, "sleep", 'S');
        terminal.press(CTRL_C);
        terminal.screen.wait_for_text("[inner 130]");
        terminal.enter("exit 4");
        assert_eq!(terminal.session.wait(), Some(4));
        solo.assert_empty();
    });
}

#[test]
fn with_no_shell_above_ctrl_z_does_nothing_and_ctrl_c_gives_130() {
    as_both_users(|solo| {
        let mut terminal = Terminal::running(solo, "reaper run tr a-z A-Z");
        wait_for_state(solo, "tr", 'S');
        terminal.press(CTRL_Z);
        terminal.screen.wait_for_text("^Z");
        terminal.press("awake\n");
        terminal.screen.wait_for_text("AWAKE");
        terminal.press(CTRL_C);
        assert_eq!(terminal.session.wait(), Some(130));
    });
}
