//! `kubectl reaper status -A` against 500 stand-in nodes, behind a stand-in API server on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use tungstenite::handshake::server::{Request, Response};

const NODES: usize = 500;
const PAGE: usize = 200;
const SILENT: usize = 13;
const WITHOUT_SIDECAR: usize = 77;
/// It stands for the way to a real node and back.
const LATENCY: Duration = Duration::from_millis(100);

static OPEN: AtomicUsize = AtomicUsize::new(0);
static MOST_OPEN: AtomicUsize = AtomicUsize::new(0);

fn list_pods(from: usize) -> Value {
    let pod = |node: usize| {
        let second = if node == WITHOUT_SIDECAR { "other" } else { "kube" };
        json!({
            "metadata": {"name": format!("reaper-{node}")}, "status": {"phase": "Running"},
            "spec": {"nodeName": format!("node-{node}"), "containers": [{"name": "reaper"}, {"name": second}]},
        })
    };
    let next = (from + PAGE < NODES).then(|| (from + PAGE).to_string());
    json!({"metadata": {"continue": next}, "items": (from..NODES).take(PAGE).map(pod).collect::<Value>()})
}

/// Each node runs `web` and `api`. `web` leaks on two in five, and `api` is critical on one node.
fn status(node: usize) -> Value {
    let (mut workloads, mut findings) = (Vec::new(), Vec::new());
    for (name, leaks, severity) in
        [("web", node % 5 < 2, "warning"), ("api", node == 400, "critical")]
    {
        let (pod, owner) = (format!("{name}-{node}"), json!({"kind": "Deployment", "name": name}));
        let (cgroup, label) = (format!("/{pod}"), format!("shop/{pod}/app"));
        workloads.push(json!({
            "cgroup": cgroup, "namespace": "shop", "pod": pod, "container": "app", "name": label, "owner": owner,
            "image": format!("{name}:{}", if leaks { 1 } else { 2 }),
            "processes": 1, "zombies": 0, "orphans": 0, "tasks": {},
        }));
        findings.extend(leaks.then(|| json!({
            "id": "f-0123456789", "kind": "abandoned", "severity": severity, "evidence": "witnessed",
            "cgroup": cgroup, "workload": label, "owner": owner, "count": 3, "pids": [], "origins": [],
            "headline": "", "summary": "", "details": [], "fix": "kill the group", "history": [],
            "now": "reaper clean f-0123456789",
        })));
    }
    json!({"schema": 1, "source": "daemon", "workloads": workloads, "findings": findings, "resolved": [], "notes": []})
}

#[allow(clippy::result_large_err, reason = "tungstenite sets the type")]
fn forward_port(stream: TcpStream, node: usize) -> tungstenite::Result<()> {
    let agree = |_: &Request, mut response: Response| {
        response
            .headers_mut()
            .insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let mut socket = tungstenite::accept_hdr(stream, agree).unwrap();
    for channel in [0, 1] {
        socket.send([&[channel][..], &9848u16.to_le_bytes()].concat().into())?;
    }
    socket.read()?;
    if node != SILENT {
        MOST_OPEN.fetch_max(OPEN.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(LATENCY);
        OPEN.fetch_sub(1, SeqCst);
        socket.send(format!("\0{}\n", json!({"Ok": status(node)})).into_bytes().into())?;
    }
    socket.read().map(drop)
}

fn serve(mut stream: TcpStream) {
    let mut request = [0; 4096];
    let length = stream.peek(&mut request).unwrap();
    let text = String::from_utf8_lossy(&request[..length]).into_owned();
    let number_after = |words: &str| {
        let digits =
            text.split_once(words)?.1.split(|letter: char| !letter.is_ascii_digit()).next();
        digits?.parse().ok()
    };
    if let Some(node) = number_after("/pods/reaper-") {
        return drop(forward_port(stream, node));
    }
    stream.read_exact(&mut request[..length]).unwrap();
    let body = list_pods(number_after("continue=").unwrap_or(0)).to_string();
    let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}", body.len());
    let _ = write!(stream, "{head}\r\n\r\n{body}");
}

#[test]
fn five_hundred_nodes_are_asked_in_parallel_and_ranked_and_the_silent_are_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}], "current-context": "c",
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(std::thread::spawn(|| serve(stream))));
    });
    let mut plugin = Command::new(env!("CARGO_BIN_EXE_reaper-kube"));
    plugin.env_clear().env("KUBECONFIG", file.path());
    let output = plugin.args(["status", "-A", "--check", "--timeout=10s"]).output();
    let Output { status, stdout, stderr } = output.unwrap();
    let printed = String::from_utf8(stdout).unwrap();
    println!("{printed}{}", String::from_utf8_lossy(&stderr));

    let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    for wanted in [
        "FINDINGS critical 1 of 498 3 shop/deployment/api abandoned warning 200 of 498 600 shop/deployment/web",
        "web:1 (app): a warning or worse in 200 of 200 pods web:2 (app): no warning in 298 pods",
        "kubectl reaper clean f-0123456789 --node node-400",
        "2 of 500 nodes did not answer",
        "node-13: no answer within 10s",
        "node-77: reaper has no sidecar there",
    ] {
        assert!(words.contains(wanted), "{wanted}");
    }
    assert_eq!(status.code(), Some(1));
    assert!((2..=32).contains(&MOST_OPEN.load(SeqCst)));
}
