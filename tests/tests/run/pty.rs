//! A real terminal for a script to run in.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use reaper_tests::{Capture, Run, Solo, wait_for};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

pub const CTRL_C: &str = "\x03";
pub const CTRL_Z: &str = "\x1a";

pub struct Terminal {
    pub session: Run,
    pub screen: Capture,
    master: File,
    /// Reading the master fails while nobody has this side open.
    _slave: File,
    commands_run: u32,
}

impl Terminal {
    /// `program` leads the terminal's session.
    pub fn running(solo: &Solo, program: &str) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC);
        let master = File::from(master.unwrap());
        unlockpt(&master).unwrap();
        let path = ptsname(&master, []).unwrap().into_string().unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = File::from(rustix::fs::open(&path, flags, Mode::empty()).unwrap());
        fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        resize(&master, 24);
        let screen = Capture::of(master.try_clone().unwrap());
        let session = solo.start(&format!("export TERM=xterm; exec {program} <>{path} >&0 2>&0"));
        Self { session, screen, master, _slave: slave, commands_run: 0 }
    }

    /// An interactive bash whose prompt counts the commands and shows the last status.
    pub fn with_shell(solo: &Solo) -> Self {
        let terminal = Self::running(solo, r"env 'PS1=[\# $?] ' bash --norc --noediting -i");
        terminal.screen.wait_for_text("[1 0] ");
        terminal
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn enter(&mut self, command: &str) {
        self.commands_run += 1;
        self.press(&format!("{command}\n"));
    }

    /// Waits for the prompt after the last command, and gives that command's status.
    #[track_caller]
    pub fn status(&self) -> u8 {
        let start = format!("[{} ", self.commands_run + 1);
        self.screen.wait_for_text(&start);
        wait_for("the rest of the prompt", || {
            self.screen.text().split_once(&start)?.1.split_once("] ")?.0.parse().ok()
        })
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    pub fn resize(&self, rows: u16) {
        resize(&self.master, rows);
    }
}

fn resize(master: &File, rows: u16) {
    tcsetwinsize(master, Winsize { ws_row: rows, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
}
