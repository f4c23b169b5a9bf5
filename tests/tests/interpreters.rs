//! Tries every option of each interpreter. What reaper calls its script must be what it opens.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;

use reaper_core::program::Program;
use reaper_tests::{Solo, User, needs};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Each with the option that prints its manual, and the ending of its scripts.
const INTERPRETERS: [(&str, &str, &str); 16] = [
    ("dash", "", "sh"),
    ("bash", "--help", "sh"),
    ("busybox sh", "", "sh"),
    ("zsh", "--help", "sh"),
    ("ksh", "--help", "sh"),
    ("mksh", "", "sh"),
    ("tcsh", "--help", "sh"),
    ("fish", "--help", "sh"),
    ("python3", "--help", "py"),
    ("perl", "-h", "pl"),
    ("ruby", "--help", "rb"),
    ("php", "--help", "php"),
    ("lua5.4", "", "lua"),
    ("luajit", "", "lua"),
    ("node", "--help", "js"),
    ("java", "--help", "jar"),
];
/// What they say when they have taken a word for the script, and may not or cannot open it.
const FAILS_TO_LOAD: [&str; 3] = ["module specification", "Can't execute", "readFileUtf8"];
const SETTINGS: [&str; 4] = ["-o errexit", "-o pipefail", "-o stdin", "-o shinstdin"];

/// Every letter and digit, and each longer one that its manual has.
fn options_of(solo: &Solo, interpreter: &str, help: &str) -> Vec<String> {
    let letters = ('a'..='z').chain('A'..='Z').chain('0'..='9').map(|letter| format!("-{letter}"));
    let manual = match help {
        "" => String::new(),
        help => solo.start(&format!("{interpreter} {help} 2>&1")).finish().stdout,
    };
    let words =
        manual.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-.".contains(letter));
    let long =
        words.filter(|word| word.starts_with('-')).map(|word| word.trim_end_matches('.').into());
    let mut options: Vec<_> = letters.chain(long).chain(SETTINGS.map(Into::into)).collect();
    options.extend(["-", "--", "+e"].map(Into::into));
    options.sort();
    options.dedup();
    options
}

/// The files that the command opens, whether it succeeds, and what it prints.
fn observe(solo: &Solo, command: &str, files: &[String; 2]) -> (Vec<String>, bool, String) {
    let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    files.iter().for_each(|file| _ = solo.scratch.write(file, "\n"));
    inotify::add_watch(&watcher, solo.scratch.path(), WatchFlags::OPEN).unwrap();
    // Some options listen for a debugger, or dump core.
    let script = format!("ulimit -c 0; unshare -n timeout -s KILL 3 {command} </dev/null 2>&1");
    let finished = solo.start(&script).finish();
    let (mut buffer, mut opened) = ([MaybeUninit::uninit(); 4096], Vec::new());
    let mut events = inotify::Reader::new(&watcher, &mut buffer);
    while let Ok(event) = events.next() {
        opened.extend(event.file_name().map(|name| name.to_string_lossy().into_owned()));
    }
    (opened, finished.code == Some(0), finished.stdout)
}

#[test]
fn no_option_makes_a_name_of_an_argument() {
    needs!("unshare", "timeout");
    let solo = Solo::for_scripts(User::Root);
    let mut wrong = Vec::new();
    for (interpreter, help, ending) in INTERPRETERS {
        needs!(interpreter.split(' ').next().unwrap());
        let files @ [first, second] = &["first", "second"].map(|name| format!("{name}.{ending}"));
        let before_script = if ending == "jar" { "-jar " } else { "" };
        let mut confirmed = 0;
        for option in options_of(&solo, interpreter, help) {
            for arguments in BTreeSet::from([
                format!("{option} {before_script}{first} {second}"),
                format!("{option} {first} {before_script}{second}"),
                format!("{option}{first} {before_script}{second}"),
            ]) {
                let command = format!("{interpreter} {arguments}");
                let name = Program::of_command((command.replace(' ', "\0") + "\0").as_bytes()).name;
                if !files.iter().any(|file| **file == *name) {
                    continue;
                }
                let (opened, has_succeeded, said) = observe(&solo, &command, files);
                let is_opened = opened.iter().any(|file| **file == *name);
                // This version lacks the option, or the value does not suit it.
                let is_refused = !has_succeeded && !said.contains(&*name);
                confirmed += usize::from(is_opened);
                let was_tried = FAILS_TO_LOAD.iter().any(|words| said.contains(words));
                if !is_opened && !is_refused && !was_tried {
                    wrong.push(format!("{command} is called {name}: {said:.100}"));
                }
            }
        }
        println!("{interpreter}: {confirmed} command lines open the script that reaper names");
        assert!(confirmed >= 3, "{interpreter}");
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
