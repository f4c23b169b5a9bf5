//! A daemon that cannot start says why in one line, with the mend.

use std::ffi::CString;
use std::fs;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use reaper_tests::{Lab, NOBODY, PATIENCE, needs};
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

const BTF: &str = "/sys/kernel/btf/vmlinux";

#[track_caller]
fn assert_refuses(daemon: &mut Command, cause: &str, mend: &str) {
    let mut child = daemon.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    reaper_sandbox::poll(PATIENCE, || child.try_wait().unwrap());
    let _ = child.kill();
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), said.lines().count()), (Some(3), 1), "{said}");
    assert!(said.contains(cause) && said.contains(mend), "{said}");
    assert!(output.stdout.is_empty());
}

/// The command alone sees `source` at `target`.
fn cover(command: &mut Command, target: &'static str, source: &Path) {
    let source = CString::new(source.as_os_str().as_bytes()).unwrap();
    // SAFETY: the hook only makes system calls, in a forked child that has one thread.
    unsafe {
        command.pre_exec(move || {
            unshare_unsafe(UnshareFlags::NEWNS)?;
            mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            Ok(mount_bind(&*source, target)?)
        });
    }
}

pub fn hide_btf(lab: &Lab, command: &mut Command) {
    fs::create_dir_all(lab.scratch.join("empty")).unwrap();
    cover(command, "/sys/kernel/btf", &lab.scratch.join("empty"));
}

fn daemon_with_btf(lab: &Lab, btf: &[u8]) -> Command {
    let mut daemon = lab.reaper(&["daemon"]);
    cover(&mut daemon, BTF, &lab.scratch.write("btf", btf));
    daemon
}

#[test]
fn without_privilege() {
    needs!();
    assert_refuses(
        Lab::default().reaper(&["daemon"]).uid(NOBODY).gid(NOBODY),
        "no privilege",
        "sudo",
    );
}

#[test]
fn on_a_kernel_that_is_too_old() {
    needs!();
    let lab = Lab::default();
    let mut daemon = lab.reaper(&["daemon"]);
    // SAFETY: the hook only makes one system call, after which `uname` says 2.6.
    unsafe {
        daemon.pre_exec(|| {
            libc::personality(libc::UNAME26 as _);
            Ok(())
        })
    };
    assert_refuses(&mut daemon, "this is Linux 2.6", "needs 5.10 or later");
}

#[test]
fn without_btf() {
    needs!();
    let lab = Lab::default();
    let mut daemon = lab.reaper(&["daemon"]);
    hide_btf(&lab, &mut daemon);
    assert_refuses(&mut daemon, BTF, "CONFIG_DEBUG_INFO_BTF=y");
}

#[test]
fn with_damaged_btf() {
    needs!();
    let (lab, btf) = (Lab::default(), fs::read(BTF).unwrap());
    assert_refuses(&mut daemon_with_btf(&lab, &btf[..4096]), "cut short", "kernel's own BTF");
}

#[test]
fn on_a_kernel_that_lacks_a_field() {
    needs!();
    let (lab, mut btf, field) = (Lab::default(), fs::read(BTF).unwrap(), b"\0self_exec_id\0");
    let at = btf.windows(field.len()).rposition(|window| window == field).unwrap();
    btf[at + 1] = b'S';
    assert_refuses(&mut daemon_with_btf(&lab, &btf), "no task_struct.self_exec_id", "newer reaper");
}

#[test]
fn with_its_port_in_use() {
    needs!();
    let (lab, holder) = (Lab::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = holder.local_addr().unwrap().to_string();
    assert_refuses(&mut lab.reaper(&["daemon", "--listen", &address]), &address, "--listen");
    assert!(!lab.scratch.join("reaper.sock").exists());
}

#[test]
fn with_its_socket_in_use() {
    needs!();
    let lab = Lab::default();
    let _first = lab.daemon();
    assert_refuses(&mut lab.reaper(&["daemon"]), "in use by another daemon", "--socket");
    assert_eq!(lab.json(&["status"])["source"], "daemon");
}

#[test]
fn with_a_file_where_its_socket_should_be() {
    needs!();
    let lab = Lab::default();
    lab.scratch.write("reaper.sock", "precious");
    assert_refuses(&mut lab.reaper(&["daemon"]), "is not a socket", "--socket");
    assert_eq!(lab.scratch.read("reaper.sock"), "precious");
}

#[test]
fn with_a_cgroup_that_is_none() {
    needs!();
    let lab = Lab::default();
    for (path, cause) in [
        (lab.scratch.path().to_owned(), "is not a cgroup"),
        (lab.scope.directory().join("cgroup.procs"), "is not a cgroup"),
        (lab.scope.directory().join("missing"), "No such file"),
    ] {
        let mend = "Give a directory below /sys/fs/cgroup";
        assert_refuses(lab.reaper(&["daemon", "--cgroup"]).arg(path), cause, mend);
    }
}
