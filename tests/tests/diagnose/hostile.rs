//! Names chosen by an untrusted container stay text.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use reaper_tests::{Lab, assert_fits, needs};
use serde_json::{Value, json};

const SHOWN: &str = r#"\x1b[2J"\x0a\xff\{) Z"#;
/// The kernel refuses a newline here.
const CGROUP: &[u8] = b"\x1b]0;\x07\"\r\xfe\\ \xe2\x80\xae";
const CGROUP_SHOWN: &str = r#"\x1b]0;\x07"\x0d\xfe\ \xe2\x80\xae"#;

/// Moves to the cgroups given, and leaks under a hostile script name and a hostile `comm`.
const APP: &str = r#"
import os, shutil, sys
name = b'\x1b[2J"\n\xff\\{) Z'
for cgroup in sys.argv[1:]: open(cgroup + '/cgroup.procs', 'w').write('0')
os.mkdir('bin'); shutil.copy(shutil.which('sleep'), b'bin/' + name)
open(name, 'w').write('''
import os, signal, sys
program = 'bin/' + sys.argv[0]
for seconds in ['0.1', '9000']:
    parent = os.fork()
    if parent == 0:
        if os.fork() == 0: os.execv(program, [program, seconds])
        signal.pause()
    while not open(f'/proc/{parent}/task/{parent}/children').read(): pass
    os.kill(parent, 9); os.waitpid(parent, 0)
signal.pause()
''')
os.execv(sys.executable, ['python3', name])
"#;

#[track_caller]
fn assert_harmless(what: &str, text: &str) {
    let is_harmful =
        |one: char| (one.is_control() && one != '\n') || "\u{202e}\u{fffd}".contains(one);
    assert!(!text.contains(is_harmful), "{what}: {text:?}");
    assert!(!text.lines().any(|line| line.starts_with(r"\xff")), "{what}: {text}");
    assert!(text.contains("x1b[2J"), "{what} leaves the name out: {text}");
}

#[test]
fn escapes_quotes_newlines_and_invalid_utf8_stay_text_everywhere() {
    needs!("python3");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let watch = lab.watch(&["--all"]);
    let mut text_watch = lab.reaper(&["watch", "--all", "--args"]);
    let file = fs::File::create(lab.scratch.join("watch.txt")).unwrap();
    let mut text_watch = text_watch.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
    lab.scratch.wait_for_text("watch.txt", "watching");

    let cgroup = lab.scope.child("outer").unwrap();
    let directories = [cgroup.pids_directory(), cgroup.directory()]
        .map(|directory| directory.join(OsStr::from_bytes(CGROUP)));
    directories.iter().for_each(|directory| fs::create_dir_all(directory).unwrap());
    lab.scratch.write("app.py", APP);
    let mut command = lab.command(&["python3", "app.py"]);
    command.args(&directories);
    let _container = reaper_tests::Container::start(&cgroup, command).unwrap();

    let path = format!("{}/{CGROUP_SHOWN}", cgroup.path());
    let zombies = json!({"kind": "unreaped-orphans", "cgroup": path, "culprit": {"name": SHOWN}});
    lab.expect_finding(zombies.clone());
    let origin = json!({"sender": {"name": SHOWN}});
    let tree =
        lab.expect_finding(json!({"kind": "abandoned", "cgroup": path, "origins": [origin]}));
    let id = tree["id"].as_str().unwrap();
    let commands: [&[&str]; 5] = [
        &["status", "--all"],
        &["tree"],
        &["tree", "--args"],
        &["explain", id, "--args"],
        &["clean", id, "--dry-run"],
    ];
    for command in commands {
        assert_harmless(command[0], &lab.text(command));
        let document = lab.text(&[command, &["--json"]].concat());
        assert_harmless(command[0], &document);
        assert!(serde_json::from_str::<Value>(&document).unwrap().is_object());
    }
    watch.wait_for("finding", |event| event["finding"]["id"] == id);
    lab.scratch.wait_for_text("watch.txt", id);
    text_watch.kill().unwrap();
    text_watch.wait().unwrap();
    for file in ["watch.txt", "watch.jsonl", "daemon.log"] {
        assert_harmless(file, &lab.scratch.read(file));
    }
    let metrics = daemon.metrics();
    assert_harmless("metrics", &metrics.0);
    let quoted = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"");
    let labels = [("cgroup", &*quoted(&path)), ("culprit", &*quoted(SHOWN))];
    assert_eq!(metrics.sum("reaper_finding_info", &labels), Some(2), "{}", metrics.0);

    drop(daemon);
    for status in [lab.first_look(&[]), lab.first_look_unprivileged(&[])] {
        assert_fits(&status, json!({"findings": [zombies]}));
    }
}
