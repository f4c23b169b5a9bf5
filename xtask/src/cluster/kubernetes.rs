//! Starts containerd, the control plane and the kubelet on a node.

use anyhow::{Result, ensure};
use rustix::process::{Resource, getrlimit};
use serde_json::json;

use super::node::{ADDRESS, SUBNET};
use super::{Node, images, programs, wait_for};

const ETCD: &str = "http://127.0.0.1:2379";

/// In tasks. reaper's own pod is under it too.
#[derive(Clone, Copy)]
pub enum PidLimit {
    OfEachPod(u32),
    OfAllPods(u32),
}

/// One self-signed certificate is the authority, each server's identity and the administrator's.
struct Identity {
    certificate: String,
    key: String,
}

pub fn start(node: &Node, limit: PidLimit) -> Result<()> {
    let identity = make_identity(node)?;
    let Identity { certificate, key } = &identity;
    let kubeconfig = format!("--kubeconfig={}", write_kubeconfig(node, &identity)?);
    let clients =
        [format!("--listen-client-urls={ETCD}"), format!("--advertise-client-urls={ETCD}")];
    node.serve("etcd", &["--data-dir=/run/etcd", &clients[0], &clients[1]])?;
    start_api_server(node, &identity)?;
    start_containerd(node)?;
    wait_for("the API server", || node.run("kubectl", &["get", "--raw=/readyz"]))?;

    let alone = [&kubeconfig, "--leader-elect=false", "--secure-port=0"];
    node.serve("kube-scheduler", &alone)?;
    let controllers = [
        &format!("--root-ca-file={certificate}"),
        &format!("--service-account-private-key-file={key}"),
        "--flex-volume-plugin-dir=/var/lib/volume-plugins",
    ];
    node.serve("kube-controller-manager", &[alone, controllers].concat())?;
    start_kubelet(node, node, limit)?;
    let objects = ["get", "serviceaccount/default", "configmap/kube-root-ca.crt"];
    wait_for("the cluster to take pods", || node.run("kubectl", &objects)).map(drop)
}

pub fn join(first: &Node, second: &Node, limit: PidLimit) -> Result<()> {
    start_containerd(second)?;
    start_kubelet(first, second, limit)
}

fn start_kubelet(first: &Node, node: &Node, limit: PidLimit) -> Result<()> {
    let config = write_kubelet_config(node, &Identity::of(first), limit)?;
    let kubeconfig = format!("--kubeconfig={}", first.scratch(super::KUBECONFIG));
    let address = format!("--node-ip=10.88.0.{}", node.number);
    node.serve("kubelet", &[&format!("--config={config}"), &kubeconfig, &address])?;
    wait_for("the node to take pods", || {
        let state =
            "--output=jsonpath={.status.conditions[?(@.type=='Ready')].status}{.spec.taints}";
        let state = first.run("kubectl", &["get", &format!("node/node{}", node.number), state])?;
        ensure!(state == "True", "its readiness and taints are {state}");
        Ok(())
    })
}

impl Identity {
    fn of(first: &Node) -> Self {
        Self { certificate: first.scratch("admin.crt"), key: first.scratch("admin.key") }
    }
}

fn make_identity(node: &Node) -> Result<Identity> {
    let Identity { certificate, key } = Identity::of(node);
    let addresses = format!("subjectAltName=IP:127.0.0.1,IP:{ADDRESS}");
    let request = ["req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "2"];
    let subject = ["-subj", "/O=system:masters/CN=admin", "-addext", &addresses];
    node.run(
        "openssl",
        &[&request[..], &subject, &["-keyout", &key, "-out", &certificate]].concat(),
    )?;
    Ok(Identity { certificate, key })
}

/// In the node's home folder, where kubectl and Helm look.
fn write_kubeconfig(node: &Node, Identity { certificate, key }: &Identity) -> Result<String> {
    let cluster =
        json!({"server": format!("https://{ADDRESS}:6443"), "certificate-authority": certificate});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"client-certificate": certificate, "client-key": key}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    });
    node.write(super::KUBECONFIG, config.to_string())
}

fn start_api_server(node: &Node, Identity { certificate, key }: &Identity) -> Result<()> {
    let flags = [
        ("etcd-servers", ETCD),
        ("advertise-address", ADDRESS),
        ("service-cluster-ip-range", "10.96.0.0/24"),
        ("allow-privileged", "true"),
        ("authorization-mode", "RBAC"),
        ("client-ca-file", certificate),
        ("tls-cert-file", certificate),
        ("tls-private-key-file", key),
        ("kubelet-client-certificate", certificate),
        ("kubelet-client-key", key),
        ("kubelet-preferred-address-types", "InternalIP"),
        ("service-account-issuer", "https://kubernetes.default.svc"),
        ("service-account-key-file", key),
        ("service-account-signing-key-file", key),
    ];
    let flags = flags.map(|(flag, value)| format!("--{flag}={value}"));
    node.serve("kube-apiserver", &flags.each_ref().map(String::as_str))
}

fn start_containerd(node: &Node) -> Result<()> {
    let (start, end) = [("10.88.0.3", "10.88.0.127"), ("10.88.0.128", "10.88.0.254")]
        [usize::from(node.number - 1)];
    let addresses =
        json!({"type": "host-local", "subnet": SUBNET, "rangeStart": start, "rangeEnd": end});
    let bridge = json!({"type": "bridge", "bridge": "pods", "ipam": addresses});
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]});
    node.write("cni/pods.conflist", network.to_string())?;
    let config = format!(
        r#"version = 2
# Probing for these would load kernel modules.
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = {:?}
disable_apparmor = true
disable_hugetlb_controller = true
# Lowering a score needs CAP_SYS_RESOURCE, which root in a sandbox may lack.
restrict_oom_score_adj = true
cni = {{ bin_dir = {:?}, conf_dir = {:?} }}
"#,
        images::PAUSE,
        programs::network_plugins()?,
        node.scratch("cni"),
    );
    node.serve("containerd", &["--config", &node.write("containerd.toml", config)?])?;
    let archives = [images::pause(node)?, images::toolbox(node)?];
    wait_for("containerd", || node.run("ctr", &["version"]))?;
    archives.iter().try_for_each(|archive| import(node, archive))
}

pub fn import(node: &Node, archive: impl AsRef<std::path::Path>) -> Result<()> {
    let archive = &archive.as_ref().display().to_string();
    node.run("ctr", &["--namespace=k8s.io", "images", "import", archive]).map(drop)
}

fn write_kubelet_config(node: &Node, identity: &Identity, limit: PidLimit) -> Result<String> {
    let (of_a_pod, reserved) = match limit {
        PidLimit::OfEachPod(tasks) => (i64::from(tasks), json!({})),
        PidLimit::OfAllPods(tasks) => {
            let read = |name| node.run("cat", &[&format!("/proc/sys/kernel/{name}")]);
            let capacity = u32::min(read("pid_max")?.parse()?, read("threads-max")?.parse()?);
            (-1, json!({"pid": (capacity - tasks).to_string()}))
        }
    };
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "podPidsLimit": of_a_pod,
        "systemReserved": reserved,
        "cgroupDriver": "cgroupfs",
        "tlsCertFile": identity.certificate,
        "tlsPrivateKeyFile": identity.key,
        "authentication": {"x509": {"clientCAFile": identity.certificate}},
        // Take the machine as it is, and change nothing on it.
        "failCgroupV1": false,
        "failSwapOn": false,
        "protectKernelDefaults": true,
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,
        "maxOpenFiles": getrlimit(Resource::Nofile).maximum,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/volume-plugins",
        // However full the disk: a collected image cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "50Mi"},
    });
    node.write("kubelet.json", config.to_string())
}
