//! Slow, many, oversized and senseless requests, over HTTP and on the control socket.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use reaper_tests::{Daemon, Lab, PATIENCE, memory_kib, needs, wait_until};

use crate::checks::assert_serves;

fn web(daemon: &Daemon, request: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&daemon.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The daemon may hang up before it has all of a bad request.
    let _ = stream.write_all(request);
    stream
}

fn control(lab: &Lab, request: &[u8]) -> UnixStream {
    let mut stream = UnixStream::connect(lab.scratch.join("reaper.sock")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let _ = stream.write_all(request);
    stream
}

/// All that the daemon says before it hangs up, which it must.
#[track_caller]
fn last_words(mut stream: impl Read) -> String {
    let mut said = Vec::new();
    if let Err(error) = stream.read_to_end(&mut said) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&said).into_owned()
}

#[test]
fn slow_http_clients_lock_nobody_out_and_are_dropped() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let slow: Vec<_> = (0..300).map(|_| web(&daemon, b"GET /metrics HTTP/1.1\r\nHo")).collect();
    assert_serves(&lab, &daemon);
    let open = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.id())).unwrap().count();
    assert!(open < 150, "{open} descriptors");
    for stream in slow {
        assert_eq!(last_words(stream), "");
    }
    assert_eq!(daemon.log().matches("HTTP clients are connected").count(), 1);
}

#[test]
fn a_scrape_in_mid_answer_outlasts_idle_connections() {
    needs!("tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    // Long names make more of an answer than the sockets can hold.
    let mut levels = vec![lab.scope.child("long").unwrap()];
    (0..8).for_each(|last| levels.push(levels[last].child(&"x".repeat(250)).unwrap()));
    let cgroups: Vec<_> =
        (0..120).map(|n| levels[8].child(&format!("w{n}.service")).unwrap()).collect();
    let host = lab.workload("host", &["tini", "--", "sleep", "9000"]);
    for cgroup in &cgroups {
        host.container
            .enter(cgroup, lab.command(&["sh", "-c", "sleep 9000 &"]))
            .unwrap()
            .wait()
            .unwrap();
    }
    wait_until("a long answer", || daemon.get("/metrics").1.len() > 5 << 20);

    let mut scrape = web(&daemon, b"GET /metrics HTTP/1.1\r\n\r\n");
    scrape.read_exact(&mut [0; 1]).unwrap();
    let mut idle: Vec<_> = (0..100).map(|_| web(&daemon, b"")).collect();
    assert_eq!(last_words(idle.remove(0)), "");
    assert!(last_words(scrape).contains("reaper_build_info{"));
}

#[test]
fn bad_http_requests_are_refused() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let long = "x".repeat(20 << 10);
    for (request, status) in [
        (format!("GET /metrics HTTP/1.1\r\nCookie: {long}\r\n\r\n"), "431"),
        (format!("GET /{long} HTTP/1.1\r\n\r\n"), "431"),
        (format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(1000)), "431"),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n".into(), "405"),
        ("GET /status HTTP/1.1\r\n\r\n".into(), "404"),
        ("\u{16}\u{3}\u{1}\0\r\n\r\n".into(), "400"),
    ] {
        let answer = last_words(web(&daemon, request.as_bytes()));
        assert_eq!(answer.get(9..12), Some(status), "{:.40?}", request);
    }
    let mut endless = web(&daemon, b"GET /metrics HTTP/1.1\r\nCookie: ");
    assert!((0..10_000).any(|_| endless.write_all(long.as_bytes()).is_err()));
    assert_serves(&lab, &daemon);
}

#[test]
fn a_flood_of_scrapes_is_answered_and_loses_no_event() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let mut storm = lab.storm();
    storm.run("zombies 100");
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| (0..50).for_each(|_| drop(daemon.metrics())));
        }
        storm.run("fork 3998");
    });
    daemon.wait_for_metric("reaper_exits_total", &[("cgroup", storm.workload.path())], 4100);
    assert_eq!(daemon.metrics().sum("reaper_events_lost_total", &[]), Some(0));
}

#[test]
fn silent_control_clients_are_dropped_and_the_surplus_is_told_why() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let mut greeted = BufReader::new(control(&lab, b"{\"request\":\"hello\"}\n"));
    greeted.read_line(&mut String::new()).unwrap();
    let requests = [&b""[..], b"{\"request\":"].into_iter().cycle();
    let silent: Vec<_> = requests.take(200).map(|request| control(&lab, request)).collect();
    assert_eq!(daemon.get("/readyz").0, 200);

    let said: Vec<_> = silent.into_iter().map(last_words).collect();
    let count = |words| said.iter().filter(|said| said.contains(words)).count();
    assert_eq!((count("no whole request came"), count("64 clients are connected")), (63, 137));
    assert_eq!(daemon.log().matches("away from the control socket").count(), 1);
    assert_serves(&lab, &daemon);
    // A person may think over a plan for as long as they like.
    let mut answer = String::new();
    greeted.get_mut().write_all(b"{\"request\":\"hello\"}\n").unwrap();
    greeted.read_line(&mut answer).unwrap();
    assert!(answer.starts_with("{\"Ok\""), "{answer}");
}

#[test]
fn oversized_control_requests_are_refused_within_bounds() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let (pid, huge) = (daemon.process.id(), vec![b' '; 5 << 20]);
    let (peak, heap) = (memory_kib(pid, "VmHWM"), memory_kib(pid, "RssAnon"));
    std::thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(|| {
                let said = last_words(control(&lab, &huge));
                let is_refusal =
                    ["larger than 4 MiB", "no whole request"].map(|why| said.contains(why));
                assert!(is_refusal.contains(&true), "{said}");
            });
        }
    });
    assert!(memory_kib(pid, "VmHWM") < peak + (16 << 10), "{} KiB", memory_kib(pid, "VmHWM"));
    wait_until("memory to fall again", || memory_kib(pid, "RssAnon") < heap + 2048);
    assert_serves(&lab, &daemon);
}

#[test]
fn senseless_control_requests_get_an_error() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let nested = format!("{{\"request\":\"tree\",\"x\":{}\n", "[".repeat(50_000));
    for request in [&b"\n"[..], b"\xff\xfe\n", b"{\"request\":\"reboot\"}\n", nested.as_bytes()] {
        assert!(last_words(control(&lab, request)).contains("does not understand"));
    }
    let mut answer = String::new();
    let no_such_hierarchy = control(&lab, b"{\"request\":\"hello\",\"cgroup\":[99,1]}\n");
    BufReader::new(no_such_hierarchy).read_line(&mut answer).unwrap();
    assert!(answer.contains("\"covers_cgroup\":false"), "{answer}");
    assert_serves(&lab, &daemon);
}

#[test]
fn watchers_past_the_limit_are_refused_until_one_leaves() {
    needs!();
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let watch = || {
        let request = b"{\"request\":\"watch\",\"all\":true,\"args\":false}\n";
        let (mut stream, mut answer) = (BufReader::new(control(&lab, request)), String::new());
        stream.read_line(&mut answer).unwrap();
        (stream, answer)
    };
    let mut watchers: Vec<_> = (0..16).map(|_| watch()).collect();
    assert!(watchers.iter().all(|(_, answer)| answer.starts_with("{\"Ok\"")));
    assert!(watch().1.contains("16 clients are watching already"));
    watchers.pop();
    wait_until("a free place", || watch().1.starts_with("{\"Ok\""));
}
