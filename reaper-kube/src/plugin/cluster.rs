//! Finds the pods that are meant, their nodes, and reaper's pod on each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use reaper_core::duration;
use reaper_core::workload::is_name;
use tokio::time::timeout;

use super::target::Target;
use crate::pod::ApiPod;

const PAGE: u32 = 500;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// For more, one list of all reaper's pods costs less than one for each node.
const MAX_LOOKED_UP_ALONE: usize = 8;
const SIDECAR: &str = "kube";

#[derive(clap::Args)]
#[command(next_help_heading = "Where")]
pub struct Options {
    /// The workloads' namespace [default: the context's]
    #[arg(short, long, value_parser = name)]
    namespace: Option<String>,

    /// Every namespace, and what runs on the nodes outside pods
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    /// Ask only this node. Without -n, that is about all that runs on it
    #[arg(long, value_parser = name)]
    pub node: Option<String>,

    /// Where reaper is installed
    #[arg(long, value_name = "NAMESPACE", env = "REAPER_NAMESPACE", default_value = "reaper")]
    #[arg(value_parser = name)]
    pub reaper_namespace: String,

    /// How long a node may take to answer
    #[arg(long, value_name = "D", default_value = "15s", value_parser = duration::parse)]
    pub timeout: Duration,

    /// As for kubectl
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// As for kubectl
    #[arg(long)]
    pub context: Option<String>,
}

pub struct Cluster {
    pub options: Options,
    client: Client,
}

pub struct Node {
    pub name: String,
    /// reaper's, or why there is none.
    pub pod: Result<String, &'static str>,
    pub has_sidecar: bool,
}

fn name(text: &str) -> Result<String, &'static str> {
    is_name(text).then(|| text.into()).ok_or("a name has letters, digits, - and .")
}

impl Cluster {
    pub async fn connect(options: Options) -> Result<Self> {
        let file = options.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let choice = KubeConfigOptions { context: options.context.clone(), ..<_>::default() };
        let config = async { Config::from_custom_kubeconfig(file?, &choice).await };
        let config = config.await.context("cannot use the kubeconfig")?;
        Ok(Self { options, client: crate::connect::client(config)? })
    }

    pub fn target(&self, text: Option<&str>) -> Result<Target> {
        let Options { namespace, all_namespaces, node, .. } = &self.options;
        let is_wide = *all_namespaces || (node.is_some() && text.is_none());
        let usual = (!is_wide).then(|| self.client.default_namespace().into());
        Target::parse(text, namespace.clone().or(usual))
    }

    pub fn reaper_pods(&self) -> Api<ApiPod> {
        Api::namespaced(self.client.clone(), &self.options.reaper_namespace)
    }

    /// Those that are on a node. `None` if the target is everything.
    pub async fn pods_of(&self, target: &Target) -> Result<Option<Vec<ApiPod>>> {
        let api = match (&target.namespace, &target.name) {
            (None, None) => return Ok(None),
            (None, Some(_)) => Api::all(self.client.clone()),
            (Some(namespace), _) => Api::namespaced(self.client.clone(), namespace),
        };
        let by_name = target.name.iter().filter(|name| !name.contains('/'));
        let by_name = by_name.map(|name| format!("metadata.name={name}"));
        let by_node = self.options.node.iter().map(|node| format!("spec.nodeName={node}"));
        let fields = by_name.chain(by_node).collect::<Vec<_>>().join(",");
        let is_wanted = |pod: &ApiPod| pod.node.is_some() && target.has(&pod.record);
        let pods = list(&api, ListParams::default().fields(&fields), is_wanted).await;
        pods.context("cannot find the pods' nodes").map(Some)
    }

    /// Those of these pods. With `None`, all that have reaper, or the one of `--node`.
    pub async fn nodes(&self, pods: Option<&[ApiPod]>) -> Result<Vec<Node>> {
        let of_pods = |pods: &[ApiPod]| pods.iter().filter_map(|pod| pod.node.clone()).collect();
        let wanted: Option<BTreeSet<String>> =
            pods.map(of_pods).or_else(|| self.options.node.clone().map(|node| [node].into()));
        let selectors = match wanted.as_ref().filter(|names| names.len() <= MAX_LOOKED_UP_ALONE) {
            Some(names) => names.iter().map(|name| format!("spec.nodeName={name}")).collect(),
            None => vec![String::new()],
        };
        let lacking = |name: &String| {
            let node =
                Node { name: name.clone(), pod: Err("it has no reaper pod"), has_sidecar: false };
            (name.clone(), node)
        };
        let mut nodes: BTreeMap<_, _> = wanted.iter().flatten().map(lacking).collect();
        for fields in selectors {
            let parameters = ListParams::default().labels("app.kubernetes.io/name=reaper");
            let is_wanted = |pod: &ApiPod| {
                pod.node
                    .as_ref()
                    .is_some_and(|node| wanted.as_ref().is_none_or(|all| all.contains(node)))
            };
            let found = list(&self.reaper_pods(), parameters.fields(&fields), is_wanted).await;
            for node in found.context("cannot list reaper's pods")?.into_iter().map(Node::from) {
                // In a rollout, a node can have an old pod and a new one.
                if nodes.get(&node.name).is_none_or(|known| known.pod.is_err()) {
                    nodes.insert(node.name.clone(), node);
                }
            }
        }
        ensure!(
            wanted.is_some() || !nodes.is_empty(),
            "the namespace {} has no reaper pod; give the right one with --reaper-namespace",
            self.options.reaper_namespace
        );
        Ok(nodes.into_values().collect())
    }
}

impl From<ApiPod> for Node {
    fn from(ApiPod { record, node, is_running, .. }: ApiPod) -> Self {
        let is_up = is_running && !record.is_gone;
        Self {
            name: node.unwrap_or_default(),
            has_sidecar: record.images.contains_key(SIDECAR),
            pod: if is_up { Ok(record.name) } else { Err("its reaper pod does not run") },
        }
    }
}

async fn list(
    api: &Api<ApiPod>,
    parameters: ListParams,
    is_wanted: impl Fn(&ApiPod) -> bool,
) -> Result<Vec<ApiPod>> {
    let (mut pods, mut parameters) = (Vec::new(), parameters.limit(PAGE));
    loop {
        let page = timeout(LIST_TIMEOUT, api.list(&parameters)).await;
        let page = page.context("the API server does not answer")??;
        pods.extend(page.items.into_iter().filter(&is_wanted));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => parameters = parameters.continue_token(&token),
            None => return Ok(pods),
        }
    }
}
