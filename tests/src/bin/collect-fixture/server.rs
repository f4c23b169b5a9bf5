//! A threaded server that answers each connection with the exit code of a child of its own.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::thread;

pub fn serve(socket: &str) {
    let listener = UnixListener::bind(socket).unwrap();
    let answer = || {
        for mut connection in listener.incoming().map(Result::unwrap) {
            let status = Command::new("sh").args(["-c", "exit 7"]).status();
            let _ = match status {
                Ok(status) => write!(connection, "{}", status.code().unwrap()),
                Err(error) => write!(connection, "{error}"),
            };
        }
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(answer);
        }
        println!("ready");
        answer();
    });
}
