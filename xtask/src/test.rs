//! `cargo xtask test`

use anyhow::Result;

use crate::shell::{self, Run};
use crate::tools;

const PROGRAMS: &[(&str, &str)] = &[
    ("/usr/lib/postgresql", "postgresql"),
    ("/usr/sbin/cron", "cron"),
    ("/usr/sbin/sshd", "openssh-server"),
    ("busybox", "busybox"),
    ("chromedriver", "chromium-driver"),
    ("chromium", "chromium"),
    ("faketime", "faketime"),
    ("fish", "fish"),
    ("gcc", "gcc"),
    ("git", "git"),
    ("gunicorn", "gunicorn"),
    ("java", "default-jre-headless"),
    ("ksh", "ksh"),
    ("less", "less"),
    ("lua5.4", "lua5.4"),
    ("luajit", "luajit"),
    ("make", "make"),
    ("mksh", "mksh"),
    ("nginx", "nginx-light"),
    ("node", "nodejs"),
    ("perl", "perl"),
    ("php", "php-cli"),
    ("promtool", "prometheus"),
    ("ps", "procps"),
    ("python3", "python3"),
    ("redis-server", "redis-server"),
    ("ruby", "ruby"),
    ("runc", "runc"),
    ("runsv", "runit"),
    ("shellcheck", "shellcheck"),
    ("ssh-agent", "openssh-client"),
    ("supervisord", "supervisor"),
    ("tcsh", "tcsh"),
    ("tini", "tini"),
    ("tmux", "tmux"),
    ("unshare", "util-linux"),
    ("zsh", "zsh"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names hold this, and no lints
    filter: Option<String>,

    /// Run only the tests that need no root and no other program, and no lints
    #[arg(long)]
    quick: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.quick {
        let mut test = shell::cargo();
        test.args(["test", "--workspace", "--locked", "--no-fail-fast", "--lib"]);
        return test.args(args.filter).run();
    }
    tools::from_debian(PROGRAMS)?;
    if args.filter.is_none() {
        lint()?;
    }
    let mut test = shell::cargo();
    test.args(["test", "--workspace", "--locked", "--no-fail-fast"]);
    shell::run_targets_as_root(&mut test)?;
    test.args(args.filter).run()
}

fn lint() -> Result<()> {
    shell::cargo().args(["fmt", "--all", "--check"]).run()?;
    shell::cargo().args(["fmt", "--check", "--manifest-path", "reaper-ebpf/Cargo.toml"]).run()?;
    let everything = ["--workspace", "--all-targets", "--locked"];
    shell::cargo().arg("clippy").args(everything).args(["--", "-D", "warnings"]).run()?;
    let scripts = shell::command("git").args(["ls-files", "*.sh", ".ci/run"]).read()?;
    shell::command("shellcheck").arg("--external-sources").args(scripts.lines()).run()?;
    crate::deploy::check()
}
