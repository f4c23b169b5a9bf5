//! Pieces of pod specs.

use serde_json::{Value, json};

use crate::cluster::images::TOOLBOX;

/// As PID 1, it never collects what it adopts.
pub const IDLE: &str = "exec tail -f /dev/null";

pub fn pod(containers: &[Value]) -> Value {
    json!({"containers": containers, "terminationGracePeriodSeconds": 1})
}

/// Its PID 1 is the sandbox's `pause`, in another cgroup than the processes that it adopts.
pub fn sharing_pids(containers: &[Value]) -> Value {
    let mut spec = pod(containers);
    spec["shareProcessNamespace"] = true.into();
    spec
}

pub fn shell(name: &str, script: &str) -> Value {
    container(name, &["sh", "-c", script])
}

pub fn under_tini(name: &str, script: &str) -> Value {
    container(name, &["tini", "--", "sh", "-c", script])
}

fn container(name: &str, command: &[&str]) -> Value {
    // The kubelet expands variables in a command, and reads `$$` as one `$`.
    let command: Vec<_> = command.iter().map(|word| word.replace('$', "$$")).collect();
    json!({"name": name, "image": TOOLBOX, "command": command})
}

pub fn probed(mut container: Value, script: &str, period: u32, timeout: u32) -> Value {
    let exec = json!({"command": ["sh", "-c", script]});
    container["readinessProbe"] =
        json!({"exec": exec, "periodSeconds": period, "timeoutSeconds": timeout});
    container
}
