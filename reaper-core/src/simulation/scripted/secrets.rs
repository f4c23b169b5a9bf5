//! No argument and no title is published or stored.

use proptest::prelude::*;
use proptest::sample::select;

use super::{APP, ENFORCE, FAILURE, INIT, Machine};
use crate::history::Query;
use crate::signal::SIGKILL;
use crate::simulation::kernel::{Into, Kernel, Step};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{Id, SECOND};
use crate::views::{self, Within};

const MARKER: &str = "S3CR3T";

/// A program; options that take no separate value; what takes one; and what says what to run.
/// `@` is the marker, and `~` a space within a word.
const PROGRAMS: [(&str, &str, &str, &str); 10] = [
    ("sh", "-C -e -Ceu -x +e", "-o", "job.sh|-c @|-s|-ec @"),
    ("bash", "-Ceu --norc -l", "-O --rcfile -o", "job.sh|-c @|-- job.sh|-s --"),
    ("fish", "-l -C@", "-C --init-command -d", "job.fish|-c @|--command=@"),
    ("python3", "-u -B -W@ -X@", "-W -X --check-hash-based-pycs", "job.py|-m celery|-c @|-uc@|-"),
    (
        "node",
        "--no-warnings --title=@ --new=@",
        "-r --title --env-file --new",
        "a/index.js|-e @|-pe @|--run @",
    ),
    ("perl", "-w -i@ -M@ -0777 -F@", "-I", "job.pl|-e @|-lne @|-i.bak~-e @"),
    ("ruby", "-w -W2 -F@", "-I -r -E --encoding", "job.rb|-e @|-ne @"),
    ("php", "-n -d@", "-d -c --define", "job.php|-f job.php|-r @|--|-S @"),
    ("java", "-Xmx1g -D@", "-cp --add-opens --new", "-jar job.jar|Main -jar @.jar|-m @"),
    ("payment-ledger-reconciler", "-v --token=@", "--token", "@"),
];
const ARGUMENTS: [&str; 6] = ["@", "@.sh", "/x/@.js", "--token=@", "-m @", "-jar @.jar"];
const TITLES: [&str; 6] = ["@", "db://u:@@host", "npm run @", "sshd: @", "python3 @", "runc:[@]"];

#[derive(Clone, Debug)]
struct Command {
    program: &'static str,
    line: String,
    title: Option<String>,
}

fn command() -> impl Strategy<Value = Command> {
    select(&PROGRAMS[..]).prop_flat_map(|(program, flags, valued, jobs)| {
        let valued = valued.split(' ').map(|option| format!("{option} @"));
        let options: Vec<_> = flags.split(' ').map(String::from).chain(valued).collect();
        let parts = (
            select(vec![program, "@", "python3"]),
            prop::collection::vec(select(options), 0..3),
            select(jobs.split('|').collect::<Vec<_>>()),
            prop::collection::vec(select(&ARGUMENTS[..]), 1..3),
            prop::option::of(select(&TITLES[..])),
        );
        parts.prop_map(move |(first, options, job, arguments, title)| {
            let words = format!("{first} {} {job} {} ", options.join(" "), arguments.join(" "));
            let line = words.replace("  ", " ").replace(' ', "\0").replace('~', " ");
            let title = title.map(|title| title.replacen('@', MARKER, 1));
            Command { program, line: line.replace('@', MARKER), title }
        })
    })
}

impl Kernel {
    fn start(&mut self, parent: Id, command: &Command) -> Id {
        let process = self.fork(parent, Into::Same).unwrap();
        self[process].arguments = command.line.clone().leak().as_bytes();
        self.take(process, Step::Exec(command.program));
        self[process].title = command.title.clone().map(|title| &*title.leak());
        process
    }
}

impl Machine {
    fn all_that_is_published(&mut self) -> String {
        self.review();
        let tree = views::tree(&self.core, Within(None), None).unwrap();
        let stories = self
            .core
            .model
            .table
            .all()
            .map(|process| self.explain(&process.pid.to_string(), None).ok());
        let documents = serde_json::json!([
            views::status(&self.core, Within(None), true),
            tree,
            stories.collect::<Vec<_>>(),
            self.search(Query::default()),
            self.outside.events,
            self.outside.audit_log,
        ]);
        let stored = [self.core.checkpoint().unwrap(), self.outside.history.clone()].concat();
        format!("{documents}{}", String::from_utf8(stored).unwrap())
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn a_marker_in_arguments_and_titles_gets_nowhere(
        commands in [command(), command(), command()],
        are_older in any::<bool>(),
        are_records_lost in any::<bool>(),
        is_unreadable in any::<bool>(),
    ) {
        let start = |kernel: &mut Kernel| {
            let owner = kernel.start(APP, &commands[0]);
            let orphan = kernel.start(owner, &commands[1]);
            kernel.fork(orphan, Into::Same);
            [owner, orphan, kernel.start(INIT, &commands[2])]
        };
        let (mut machine, older) = Machine::calm_after(ENFORCE, |kernel| are_older.then(|| start(kernel)));
        let all @ [owner, orphan, killer] = match older {
            Some(older) => older,
            None if are_records_lost => machine.losing(start),
            None => start(&mut machine.kernel),
        };
        machine.faults.stuck.extend(all.into_iter().filter(|_| is_unreadable));
        machine.run_for(SECOND);
        machine.kernel.kill(owner, SIGKILL, Some(killer));
        machine.kernel.end(killer, FAILURE);
        machine.run_for(10 * SECOND);
        let mut published = machine.all_that_is_published();
        machine.rest();
        machine.restart_after(Stop::Killed, SECOND);
        published += &machine.all_that_is_published();
        let the_orphan = format!("\"pid\":{}", machine.kernel.pid(orphan));
        prop_assert!(published.contains(&the_orphan));
        prop_assert_eq!(published.find(MARKER).map(|at| &published[at - 80..at + 20]), None);
    }
}
