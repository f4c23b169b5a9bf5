//! `cargo xtask test`

use anyhow::Result;

use crate::shell::{self, Run};
use crate::tools;

const PROGRAMS: &[(&str, &str)] = &[
    ("chromium", "chromium"),
    ("gcc", "gcc"),
    ("git", "git"),
    ("less", "less"),
    ("make", "make"),
    ("nginx", "nginx-light"),
    ("node", "nodejs"),
    ("promtool", "prometheus"),
    ("ps", "procps"),
    ("python3", "python3"),
    ("redis-server", "redis-server"),
    ("runc", "runc"),
    ("shellcheck", "shellcheck"),
    ("tini", "tini"),
    ("tmux", "tmux"),
    ("unshare", "util-linux"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names hold this, and no lints
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    tools::from_debian(PROGRAMS)?;
    if args.filter.is_none() {
        lint()?;
    }
    let mut test = shell::cargo();
    test.args(["test", "--workspace", "--locked", "--no-fail-fast"]);
    if !shell::is_root() && shell::find_program("sudo").is_some() {
        // Only the finished test programs run as root, never the compiler.
        let runner = r#"['sudo', '-E', 'sh', '-c', 'PATH="$TEST_PATH" exec "$0" "$@"']"#;
        test.args(["--config", &format!("target.'cfg(unix)'.runner = {runner}")]);
        test.env("TEST_PATH", std::env::var("PATH")? + ":/usr/sbin:/sbin");
    }
    test.args(args.filter).run()
}

fn lint() -> Result<()> {
    shell::cargo().args(["fmt", "--all", "--check"]).run()?;
    shell::cargo().args(["fmt", "--check", "--manifest-path", "reaper-ebpf/Cargo.toml"]).run()?;
    let everything = ["--workspace", "--all-targets", "--locked"];
    shell::cargo().arg("clippy").args(everything).args(["--", "-D", "warnings"]).run()?;
    let scripts = shell::command("git").args(["ls-files", "*.sh", ".ci/run"]).read()?;
    shell::command("shellcheck").args(scripts.lines()).run()?;
    crate::deploy::check()
}
