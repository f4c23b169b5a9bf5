//! What watching 1,000 orphans that listen costs the daemon, and the traffic of others.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use reaper_tests::{Daemon, Lab, Selection, usage, wait_until};
use rustix::process::Signal;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::crowded::share_of_a_core;
use crate::report::Report;

/// A machine's speed drifts by more than is looked for, so short rounds take turns.
const ROUNDS: usize = 61;
const ROUND: Duration = Duration::from_millis(150);
const MESSAGE: [u8; 200] = [b'x'; 200];

pub fn measure(selection: &Selection, report: &mut Report) {
    for family in ["tcp", "unix"] {
        let lab = selection.lab();
        let (mut storm, daemon) = (lab.storm(), lab.daemon_with(&[]));
        storm.run("forks 2 3");
        let links_at_rest = usage::links(daemon.process.id());
        storm.run(&format!("{family}-listeners 1000"));
        sleep(Duration::from_secs(75));
        daemon.wait_for_metric("reaper_orphans", &[], 1000);
        let share = share_of_a_core(&daemon, &mut storm, "forks 2");
        report.at_most(&format!("1,000 {family} listeners"), share, "%", 0.5);
        let links = usage::links(daemon.process.id());
        report.figure("  hooks attached", (links - links_at_rest) as f64, "");
        stop(daemon);
        let losses = [(); ROUNDS].map(|()| losses(&lab, links));
        for (at, what) in ["on one connection", "each on a new connection"].into_iter().enumerate()
        {
            let loss =
                report.samples(&format!("  requests lost, {what}"), &losses.map(|it| it[at]), "%");
            report.at_most(&format!("beside {family} listeners, {what}"), loss, "%", 1.0);
        }
    }
}

/// In percent, beside a daemon with this many links, against no daemon before and after it.
fn losses(lab: &Lab, links: usize) -> [f64; 2] {
    let before = rates();
    let daemon = lab.daemon_with(&[]);
    wait_until("its hooks", || {
        lab.text(&["status"]);
        usage::links(daemon.process.id()) >= links
    });
    let beside = rates();
    stop(daemon);
    let after = rates();
    [0, 1].map(|at| (1.0 - beside[at] * 2.0 / (before[at] + after[at])) * 100.0)
}

fn stop(mut daemon: Daemon) {
    daemon.signal(Signal::TERM);
    daemon.process.wait().unwrap();
}

/// Requests a second. Both sides share one CPU, so that none of their time is spent waiting.
fn rates() -> [f64; 2] {
    let (all, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = spawn(move || while serve(listener.accept().unwrap().0) {});
    let mut lasting = connect(address);
    let on_one = rate(|| ask(&mut lasting));
    drop(lasting);
    let on_new = rate(|| ask(&mut connect(address)));
    drop(connect(address));
    server.join().unwrap();
    sched_setaffinity(None, &all).unwrap();
    [on_one, on_new]
}

/// False for a client that asks for nothing.
fn serve(mut client: TcpStream) -> bool {
    let (mut request, mut was_asked) = (MESSAGE, false);
    while client.read_exact(&mut request).is_ok() {
        client.write_all(&request).unwrap();
        was_asked = true;
    }
    was_asked
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    // Or closed connections would use up the ports.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    stream
}

fn ask(server: &mut TcpStream) {
    server.write_all(&MESSAGE).unwrap();
    server.read_exact(&mut [0; MESSAGE.len()]).unwrap();
}

fn rate(mut request: impl FnMut()) -> f64 {
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < ROUND {
        request();
        count += 1;
    }
    f64::from(count) / start.elapsed().as_secs_f64()
}
