use reaper_common::record::MAX_ARGUMENT_BYTES;

use super::Certainty::{Known, Lost, Unread};
use super::*;

fn line(words: &str) -> Vec<u8> {
    (words.replace(' ', "\0").replace('~', " ") + "\0").into_bytes()
}

/// As the kernel reports an exec of the first word. `~` is a space within a word.
fn run(words: &str) -> Program {
    let arguments = line(words);
    let path = until_nul(&arguments);
    let exec = Exec { arguments: &arguments, path, ..Exec::default() };
    Program::default().after_exec(cut(file_name(path)), exec)
}

fn is_called(program: &Program, name: &str) -> bool {
    program.names(b"").any(|own| own == name)
}

#[test]
fn a_name_is_whole_and_a_script_goes_by_its_file() {
    for (words, name) in [
        ("/opt/payment-ledger-reconciler --once", "payment-ledger-reconciler"),
        ("node /srv/daemon.js --token x", "daemon.js"),
        ("node --max-old-space-size=99 -r dotenv app.js", "app.js"),
        ("node --require hook --enable-source-maps app.js", "app.js"),
        ("node /x/node_modules/@org/docs-server/dist/index.js", "docs-server/index.js"),
        ("node ./dist/index.js", "index.js"),
        ("python3 /srv/2.1/ingest/__main__.py", "ingest/__main__.py"),
        ("sh -Ceu sync.sh SECRET", "sync.sh"),
        ("bash -euo pipefail run.sh", "run.sh"),
        ("bash --norc +x -- run.sh", "run.sh"),
        ("/usr/bin/python3.11 -u -W ignore -Xdev w.py", "w.py"),
        ("python3 -m celery -A SECRET", "celery"),
        ("python3 -Bumhttp.server 80", "http.server"),
        ("busybox sh job.sh", "job.sh"),
        ("perl -w -I lib -Mstrict x.pl", "x.pl"),
        ("php -f job.php SECRET", "job.php"),
        ("java -Xmx1g -cp lib -jar /opt/app.jar", "app.jar"),
    ] {
        let program = run(words);
        assert_eq!((&*program.name, program.certainty), (name, Known), "{words}");
        let first = file_name(words.split(' ').next().unwrap().as_bytes());
        assert!(is_called(&program, &printable(first)), "{words}");
    }
    assert!(is_called(&run("node /x/docs/cli.js"), "cli.js"));
    let long = "x".repeat(70);
    assert!(run(&long).name.len() == MAX_NAME_BYTES && is_called(&run(&long), &long));
}

#[test]
fn an_argument_is_never_a_name() {
    for (words, certainty) in [
        ("sh -c SECRET", Known),
        ("bash -lc SECRET arg0.sh", Known),
        ("bash -o pipefail -c SECRET", Known),
        ("sh -s SECRET", Known),
        ("dash -o stdin SECRET", Lost),
        ("zsh -opipefail x.sh SECRET", Lost),
        ("ksh echo~SECRET", Lost),
        ("node -e SECRET x.js", Known),
        ("node --eval=1 SECRET", Known),
        ("node -pe SECRET", Known),
        ("node --option-from-the-future SECRET.js app.js", Lost),
        ("node - SECRET", Known),
        ("python3 -uc SECRET", Known),
        ("python3 -cpass SECRET", Known),
        ("python3 -m /no/SECRET", Lost),
        ("python3 -Z SECRET x.py", Lost),
        ("perl -0777lne SECRET", Known),
        ("perl -i.bak~-e SECRET", Lost),
        ("ruby -e SECRET", Known),
        ("php -r SECRET", Known),
        ("php -- SECRET", Known),
        ("java -cp SECRET Main -jar SECRET.jar", Known),
        ("java @options -jar SECRET.jar", Lost),
    ] {
        let (program, interpreter) = (run(words), words.split(' ').next().unwrap());
        assert_eq!((&*program.name, program.certainty), (interpreter, certainty), "{words}");
    }
}

#[test]
fn the_file_decides_and_not_what_it_is_told_to_call_itself() {
    for (comm, is_script, path, executable, words, name) in [
        ("sync.sh", true, "", "", "/bin/sh -Z~x /tmp/sync.sh SECRET", "sync.sh"),
        ("python", true, "", "", "/bin/sh /shims/python SECRET", "python"),
        ("tool", false, "", "", "python3 SECRET", "tool"),
        (
            "payment-ledger-",
            false,
            "/payment-ledger-x",
            "",
            "payment-ledger-SECRET",
            "payment-ledger-x",
        ),
        ("exe", false, "/proc/self/exe", "busybox", "tail -f", "tail"),
        ("exe", false, "/proc/self/exe", "busybox", "sh job.sh", "job.sh"),
        ("exe", false, "/proc/self/exe", "chromium", "SECRET --type=utility", "chromium"),
        ("3", false, "/dev/fd/3", "memfd:SECRET", "x", "memfd:"),
    ] {
        let (path, executable) = (path.as_bytes(), executable.as_bytes());
        let exec = Exec { arguments: &line(words), is_script, path, executable };
        assert_eq!(&*run("sh").after_exec(comm.as_bytes(), exec).name, name, "{words}");
    }
    let exec = Exec { arguments: b"docker-untar\0", executable: b"memfd:x", ..Exec::default() };
    assert_eq!(&*run("dockerd").after_exec(b"exe", exec).name, "dockerd");
}

#[test]
fn an_exec_record_that_ends_before_the_name_leaves_it_unread() {
    let long = |start: &str| {
        let mut line = start.replace(' ', "\0").into_bytes();
        line.resize(MAX_ARGUMENT_BYTES, b'x');
        line
    };
    for (comm, arguments, certainty) in [
        ("java", long("java -cp "), Unread),
        ("node", long("node /srv/"), Unread),
        ("node", vec![0; 40], Unread),
        ("payment-ledger-", line("x"), Unread),
        ("java", long("java -jar app.jar "), Known),
        ("sh", long("sh -c "), Known),
        ("make", long("make "), Known),
    ] {
        let exec = Exec { arguments: &arguments, ..Exec::default() };
        let program = Program::default().after_exec(comm.as_bytes(), exec);
        assert_eq!(program.certainty, certainty, "{comm}");
    }
}

#[test]
fn only_shells_without_a_script_prompt() {
    assert_eq!(run("bash").prompt, Prompt::OnTerminal);
    assert_eq!(run("bash --norc -i").prompt, Prompt::Always);
    assert_eq!(run("bash -c x").prompt, Prompt::Never);
    assert_eq!(run("bash x.sh -i").prompt, Prompt::Never);
    assert_eq!(run("python3 -i").prompt, Prompt::Never);
}

#[test]
fn a_running_process_is_never_named_by_its_title() {
    let beyond_the_bound = format!("java|-cp|{}", "x".repeat(MAX_COMMAND_LINE_BYTES - 9));
    for (comm, line, executable, name, certainty) in [
        ("perl", "perl|keep.pl|", "/usr/bin/perl", "keep.pl", Known),
        ("sh", "sh|-c|x|", "/usr/bin/dash", "sh", Known),
        ("bash", "-bash|", "/usr/bin/bash", "bash", Known),
        ("java", "java|-cp|lib|Main|", "/jdk/bin/java", "java", Known),
        ("nginx", "nginx: worker process||||", "/usr/sbin/nginx (deleted)", "nginx", Known),
        ("worker", "./worker|600|", "/usr/bin/sleep", "worker", Known),
        ("worker", "/usr/bin/awk|-f|./worker|", "/usr/bin/mawk", "worker", Known),
        ("worker", "/bin/sh|-Z|./worker|SECRET|", "/usr/bin/dash", "worker", Known),
        ("containerd-shim", "x|", "/bin/containerd-shim-runc-v2", "containerd-shim-runc-v2", Known),
        ("exe", "/proc/self/exe|--net|", "/usr/bin/rootlesskit", "rootlesskit", Known),
        ("sleep", "sleep|9|", "/bin/busybox", "sleep", Known),
        ("node", "node|app.js|", "", "app.js", Known),
        ("worker: idle", "worker: idle|", "/usr/bin/perl", "perl", Lost),
        ("SECRET", "SECRET|", "/usr/bin/perl", "perl", Lost),
        ("SECRET", "SECRET|rest|", "/opt/keeper", "keeper", Lost),
        ("perl", "perl|", "/usr/bin/perl5.36.0", "perl", Lost),
        ("node", "node|||||", "/usr/bin/node", "node", Lost),
        ("ruby", "puma 6 (tcp://0.0.0.0)||", "/usr/bin/ruby3.1", "ruby3.1", Lost),
        ("npm run SECRET", "npm run SECRET|", "/usr/bin/node", "npm", Known),
        ("tmux: server", "tmux|new|", "/usr/bin/tmux", "tmux", Lost),
        ("java", &beyond_the_bound, "/bin/java", "java", Lost),
        ("worker", "worker|600|", "", "worker", Lost),
        ("SECRET", "SECRET|", "", UNNAMED, Lost),
    ] {
        let program = Program::of_running(Running {
            comm: comm.as_bytes(),
            command_line: line.replace('|', "\0").as_bytes(),
            executable: (!executable.is_empty()).then_some(executable.as_bytes()),
            is_named_after_file: false,
            finds_file: &|path| path == b"./worker",
        });
        assert_eq!((&*program.name, program.certainty), (name, certainty), "{line:?}");
    }
}

#[test]
fn a_zombie_is_named_only_by_what_can_be_a_programs_name() {
    for (comm, name) in [
        ("chrome_crashpad", "chrome_crashpad"),
        ("db://u:SECRET@h", UNNAMED),
        ("job SECRET", UNNAMED),
        ("runc:[2:INIT]", "runc"),
        ("sshd: SECRET", "sshd"),
    ] {
        assert_eq!(&*Program::unreadable(comm.as_bytes()).name, name);
    }
}
