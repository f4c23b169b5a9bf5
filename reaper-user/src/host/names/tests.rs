//! The fixtures follow the runtimes' sources: containerd's CRI annotations, CRI-O's `naming.go`
//! and the kubelet's `legacy.go`. `cargo xtask e2e` asks real runtimes.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::json;
use tempfile::TempDir;

use super::*;

const A: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
const B: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";
const USER_STORAGE: &str = "home/dev/.local/share/containers/storage";

fn look_up(sources: &NamePaths, ids: &[&str]) -> HashMap<String, Names> {
    let ids: Ids = ids.iter().map(|&id| id.to_owned()).collect();
    let found: Vec<_> = searches(sources).flat_map(|search| search.run(ids.clone())).collect();
    found.into_iter().rev().collect()
}

struct Node(TempDir);

impl Node {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, content: impl ToString) {
        fs::write(self.place(path), content.to_string()).unwrap();
    }

    fn look_up(&self, ids: &[&str]) -> HashMap<String, Names> {
        look_up(&NamePaths { host_root: Some(self.0.path().into()), ..NamePaths::default() }, ids)
    }
}

fn docker_file(id: &str) -> String {
    format!("var/lib/docker/containers/{id}/config.v2.json")
}

fn in_monitor_pod(container: &str) -> Names {
    let (namespace, pod) = (Some("shop".into()), Some("monitor-7d9".into()));
    Names {
        namespace,
        pod,
        container: Some(container.into()),
        runtime: Runtime::Kubernetes,
        image: None,
    }
}

fn alone(container: &str, runtime: Runtime) -> Names {
    Names { namespace: None, pod: None, container: Some(container.into()), runtime, image: None }
}

#[test]
fn containerd_names_containers_and_sandboxes() {
    for state in ["run/containerd", "run/k3s/containerd"] {
        let node = Node::new();
        let bundle = |id| format!("{state}/io.containerd.runtime.v2.task/k8s.io/{id}/config.json");
        node.write(&bundle(A), include_str!("fixtures/containerd-container.json"));
        node.write(&bundle(B), include_str!("fixtures/containerd-sandbox.json"));
        let names = node.look_up(&[A, B]);
        let monitor =
            Names { image: Some("localhost/monitor:1".into()), ..in_monitor_pod("monitor") };
        assert_eq!((&names[A], &names[B]), (&monitor, &in_monitor_pod("POD")));
    }
}

#[test]
fn cri_o_names_containers_and_sandboxes() {
    for list in [
        "var/lib/containers/storage/overlay-containers/containers.json",
        "var/lib/containers/storage/overlay-containers/volatile-containers.json",
        "run/containers/storage/vfs-containers/volatile-containers.json",
    ] {
        let node = Node::new();
        node.write(list, include_str!("fixtures/cri-o-containers.json"));
        let names = node.look_up(&[A, B]);
        assert_eq!((&names[A], &names[B]), (&in_monitor_pod("monitor"), &in_monitor_pod("POD")));
        assert_eq!(node.look_up(&[A]).len(), 1);
    }
}

#[test]
fn a_kubelet_link_is_enough_even_when_its_id_was_cut() {
    let node = Node::new();
    let link = |name: &str| {
        symlink("/nowhere", node.place(&format!("var/log/containers/{name}.log"))).unwrap();
    };
    link(&format!("monitor-7d9_shop_side-car-{A}"));
    link(&format!("short_shop_app-{}", &B[..20]));
    assert_eq!(node.look_up(&[A, B]), [(A.to_owned(), in_monitor_pod("side-car"))].into());

    let pod = "p".repeat(220);
    link(&format!("{pod}_shop_app-{B}")[..251]);
    assert_eq!(node.look_up(&[B])[B].pod, Some(pod));
}

#[test]
fn docker_names_pods_only_by_the_name_that_cri_dockerd_gives() {
    let node = Node::new();
    let labels = json!({"io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "p"});
    node.write(&docker_file(A), json!({"Config": {"Labels": labels}, "Name": "/k8s_web_1"}));
    node.write(&docker_file(B), json!({"Name": "/k8s_monitor_monitor-7d9_shop_0b5c_0"}));
    let names = node.look_up(&[A, B]);
    assert_eq!(names[A], alone("k8s_web_1", Runtime::Docker));
    assert_eq!(names[B], in_monitor_pod("monitor"));
}

#[test]
fn docker_is_found_under_snap_and_userns_remap_and_after_a_conflict_of_names() {
    for root in ["var/snap/docker/common/var-lib-docker", "var/lib/docker/100000.100000"] {
        let node = Node::new();
        let name = json!({"Name": "/k8s_monitor_monitor-7d9_shop_0b5c_0_1a2b3c4d"});
        node.write(&docker_file(A).replace("var/lib/docker", root), name);
        assert_eq!(node.look_up(&[A])[A], in_monitor_pod("monitor"));
    }
}

#[test]
fn docker_and_podman_tell_the_image() {
    let node = Node::new();
    node.write(&docker_file(A), json!({"Config": {"Image": "postgres:17"}, "Name": "/db"}));
    let metadata = json!({"image-name": "localhost/app:2"}).to_string();
    let list = json!([{"id": B, "names": ["app"], "metadata": metadata}]);
    node.write("var/lib/containers/storage/overlay-containers/containers.json", list);
    let images = [A, B].map(|id| node.look_up(&[id])[id].image.clone().unwrap());
    assert_eq!(images, ["postgres:17", "localhost/app:2"]);
}

#[test]
fn rootless_engines_name_their_containers() {
    let node = Node::new();
    let list = json!([{"id": "unnamed"}, {"id": A, "names": ["toolbox"]}]);
    node.write(&format!("{USER_STORAGE}/overlay-containers/containers.json"), list);
    let file = format!("home/ci/.local/share/docker/containers/{B}/config.v2.json");
    node.write(&file, json!({"Name": "/db"}));
    let names = node.look_up(&[A, B]);
    assert_eq!(names[A], alone("toolbox", Runtime::Podman));
    assert_eq!(names[B], alone("db", Runtime::Docker));
}

#[test]
fn a_user_can_neither_rename_roots_containers_nor_claim_a_namespace() {
    let node = Node::new();
    node.write(&docker_file(A), json!({"Name": "/web"}));
    let list = json!([{"id": A, "names": ["mine"]}, {"id": B, "names": ["k8s_c_p_shop_u_0"]}]);
    node.write(&format!("{USER_STORAGE}/overlay-containers/containers.json"), list);
    let names = node.look_up(&[A, B]);
    assert_eq!(names[A], alone("web", Runtime::Docker));
    assert_eq!(names[B], alone("k8s_c_p_shop_u_0", Runtime::Podman));
}

#[test]
fn hostile_names_are_escaped_and_cut() {
    let node = Node::new();
    node.write(&docker_file(A), json!({"Name": "/\u{1b}[2J\n"}));
    node.write(&docker_file(B), json!({"Name": "é".repeat(5000)}));
    let names = node.look_up(&[A, B]);
    assert_eq!(names[A], alone(r"\x1b[2J\x0a", Runtime::Docker));
    assert_eq!(names[B], alone(&"é".repeat(126), Runtime::Docker));
}

#[test]
fn broken_and_oversized_files_name_nothing() {
    let node = Node::new();
    let (deep, huge) = ("[".repeat(100_000), format!(r#"{{"Name":"x"}}{}"#, " ".repeat(16 << 20)));
    for content in ["", r#"{"Name":"/we"#, r#"{"Name":7}"#, r#"{"Name":"/"}"#, &deep, &huge] {
        node.write(&docker_file(A), content);
        assert!(node.look_up(&[A]).is_empty());
    }
}

#[test]
fn a_fifo_does_not_hold_up_the_other_containers() {
    let node = Node::new();
    mknodat(CWD, node.place(&docker_file(A)), FileType::Fifo, Mode::RWXU, 0).unwrap();
    node.write(&docker_file(B), json!({"Name": "/web"}));
    assert_eq!(node.look_up(&[A, B]), [(B.to_owned(), alone("web", Runtime::Docker))].into());
}

#[test]
fn absolute_links_stay_on_the_host() {
    let node = Node::new();
    node.write(&format!("mnt/big/containers/{A}/config.v2.json"), json!({"Name": "/web"}));
    symlink("/mnt/big", node.place("var/lib/docker")).unwrap();
    assert_eq!(node.look_up(&[A])[A], alone("web", Runtime::Docker));
}

#[test]
fn only_full_ids_are_looked_up() {
    let node = Node::new();
    node.write(&docker_file(A), json!({"Name": "/web"}));
    node.write(&docker_file("abc"), json!({"Name": "/short"}));
    assert!(node.look_up(&["", "abc", &format!("../containers/{A}")]).is_empty());
}

#[test]
fn paths_are_configurable_and_misspelt_keys_are_refused() {
    let node = Node::new();
    node.write(&format!("data/engine-1/containers/{A}/config.v2.json"), json!({"Name": "/web"}));
    let table = format!("host_root = {:?}\ndocker = ['/data/engine-*']", node.0.path());
    let sources: NamePaths = toml::from_str(&table).unwrap();
    assert_eq!(look_up(&sources, &[A])[A], alone("web", Runtime::Docker));
    assert_eq!(sources.containerd, NamePaths::default().containerd);
    assert!(toml::from_str::<NamePaths>("dokcer = []").is_err());
}
