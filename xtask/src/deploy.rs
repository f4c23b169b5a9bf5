//! `cargo xtask deploy`: the checks of `deploy/` that need no cluster.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::shell::{self, Run};
use crate::tools;

pub const CHART: &str = "deploy/chart";
pub const ALERTS: &str = "deploy/chart/files/alerts.yaml";
pub const DASHBOARD: &str = "deploy/chart/files/dashboard.json";
pub const MANIFEST: &str = "deploy/reaper.yaml";

/// Helm makes its namespace by a flag, so the chart has none.
const MANIFEST_HEAD: &str = "\
# Generated from deploy/chart by `cargo xtask deploy`.
apiVersion: v1
kind: Namespace
metadata:
  name: reaper
  labels:
    pod-security.kubernetes.io/enforce: privileged
";
const EVERY_OPTION: [&str; 14] = [
    "--set=kube.enabled=true,kube.extraEnv[0].name=A,extraEnv[0].name=B,logFormat=json",
    "--set=access=terminate,architecture=arm64,networkPolicy.enabled=true,config=[observe]",
    "--set=serviceAccount.annotations.a=b,podMonitor.relabelings[0].action=labeldrop",
    "--set=prometheusRule.alertLabels.team=platform,prometheusRule.alerts.ReaperDown.for=7m",
    "--set=prometheusRule.alerts.ReaperZombiesGrowing.threshold=55",
    "--set=prometheusRule.alerts.ReaperZombiesGrowing.labels.severity=info",
    "--set=podMonitor.metricRelabelings[0].action=drop",
    "--set=podMonitor.enabled=true,podMonitor.labels.release=monitoring",
    "--set=prometheusRule.enabled=true,prometheusRule.docsUrl=https://docs.example/reaper/",
    "--set=dashboard.enabled=true,stateHostPath=",
    "--set=cgroup=/proc/1/root/sys/fs/cgroup/kubepods.slice,auditLogHostPath=/var/log/reaper",
    "--set=image.pullSecrets[0].name=registry,priorityClassName=system-node-critical",
    "--set=podLabels.team=platform,podAnnotations.owner=platform",
    "--set=listen.address=[::],listen.port=9000",
];

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: fail if the plain manifest is not what the chart gives
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    if !args.check {
        fs::write(shell::root().join(MANIFEST), manifest()?)?;
    }
    check()
}

pub fn check() -> Result<()> {
    tools::from_debian(&[("promtool", "prometheus"), ("shellcheck", "shellcheck")])?;
    for options in [&[][..], &EVERY_OPTION] {
        shell::command(helm()?).args(["lint", "--strict", "--quiet", CHART]).args(options).run()?;
    }
    let committed = fs::read_to_string(shell::root().join(MANIFEST)).unwrap_or_default();
    ensure!(committed == manifest()?, "{MANIFEST} is stale; run `cargo xtask deploy`");
    let image = crate::dist::image_name();
    ensure!(committed.contains(&image), "the chart's appVersion must give the image {image}");
    check_rules()?;
    check_values()?;
    let actionlint = tools::from_conda_forge("actionlint", "1.7")?.join("bin/actionlint");
    shell::command(actionlint).arg(".github/workflows/ci.yaml").run()
}

pub fn helm() -> Result<PathBuf> {
    Ok(tools::from_conda_forge("kubernetes-helm", "4.2")?.join("bin/helm"))
}

fn render(options: &[&str]) -> Result<String> {
    let mut helm = shell::command(helm()?);
    helm.args(["template", "reaper", CHART, "--namespace=reaper"]).args(options).read()
}

fn manifest() -> Result<String> {
    let rendered = render(&[])?;
    let lines = rendered.lines().filter(|line| !line.starts_with("# Source:"));
    Ok(lines.fold(MANIFEST_HEAD.to_owned(), |text, line| text + line.trim_end() + "\n"))
}

fn check_rules() -> Result<()> {
    const TESTS: [&str; 2] =
        ["deploy/prometheus/alerts.test.yaml", "deploy/prometheus/subjects.test.yaml"];
    shell::command("promtool").args(["test", "rules"]).args(TESTS).run()?;
    let read = |path| fs::read_to_string(shell::root().join(path));
    let (rules, tests, page) =
        (read(ALERTS)?, read(TESTS[0])? + &read(TESTS[1])?, read("docs/alerts.md")?);
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.split_once("- alert: ")).collect();
    for (_, alert) in &alerts {
        ensure!(tests.contains(&format!("- alertname: {alert}\n")), "no test fires {alert}");
        ensure!(page.contains(alert), "docs/alerts.md does not describe {alert}");
    }
    let links = render(&EVERY_OPTION)?.matches("runbook_url: https://docs.example/reaper/").count();
    ensure!(links == alerts.len(), "each alert needs a runbook_url that starts with docs/");
    Ok(())
}

/// Of the values that no test cluster can try.
fn check_values() -> Result<()> {
    let digest = format!("sha256:{}", "0".repeat(64));
    let further = [
        "--set=prometheusRule.alerts.ReaperAbsent.enabled=false",
        "--api-versions=security.openshift.io/v1",
        "--kube-version=1.34.1-gke.100",
        &format!("--set=image.digest={digest}"),
    ];
    let rendered = render(&[&EVERY_OPTION[..], &further].concat())?;
    let rendered = rendered.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in [
        &*format!("localhost/reaper@{digest}"),
        ">= 55 for: 20m labels: severity: info team: platform",
        "== 0 for: 7m",
        "kubernetes.io/arch: arm64",
        "kind: NetworkPolicy",
        "kind: ResourceQuota",
        "system:openshift:scc:privileged",
    ] {
        ensure!(rendered.contains(words), "the chart does not give `{words}`");
    }
    for words in ["alert: ReaperAbsent", "privileged: true"] {
        ensure!(!rendered.contains(words), "the chart still gives `{words}`");
    }
    Ok(())
}
