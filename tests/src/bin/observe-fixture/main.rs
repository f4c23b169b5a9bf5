//! Inits and families of processes whose every fork is known, for the tests of observation.
//!
//! A family that stays makes the file `ready` once it has its shape.

mod families;
mod habits;
mod holders;
mod inits;
mod process;

use inits::Habit;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number = |text: &str| text.parse().unwrap();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["reaping", command @ ..] => inits::adopt(Habit::Reaping, command),
        ["deaf", command @ ..] => inits::adopt(Habit::Deaf, command),
        ["ignoring", command @ ..] => inits::adopt(Habit::Ignoring, command),
        ["shim", command @ ..] => inits::outlast(command),
        ["node", cgroup_version, command @ ..] => inits::nest(cgroup_version, command),
        ["double-forks", count] => families::double_forks(number(count)),
        ["fork-loops", loops, forks, execs] => {
            families::fork_loops(number(loops), number(forks), number(execs));
        }
        ["brood", state, count, threads] => families::brood(state, number(count), number(threads)),
        ["orphan", how] => families::orphan(how),
        ["thread-churn", count] => families::churn_threads(number(count)),
        ["dead-leader"] => families::dead_leader(),
        ["late-wait", seconds] => families::wait_late(number(seconds)),
        ["auto-reaped", count] => families::auto_reaped(number(count)),
        ["thread-forks"] => families::fork_in_a_thread(),
        ["thread-execs"] => families::exec_in_a_thread(),
        ["with-pid", pid] => families::child_with_pid(number(pid)),
        ["refused", count] => families::fork_until_refused(number(count)),
        ["fill-user-limit", uid] => holders::fill_user_limit(number(uid)),
        ["inherit-lock"] => holders::inherit_lock(),
        ["habits"] => habits::all(),
        ["stay", ..] => process::stay(),
        _ => panic!("no such fixture: {arguments:?}"),
    }
}
