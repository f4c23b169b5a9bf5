//! `cargo xtask`: one module per command.

mod bench;
mod cluster;
mod demo;
mod deploy;
mod dist;
#[cfg(test)]
mod docs;
mod e2e;
mod ebpf;
mod field;
#[cfg(test)]
mod imports;
mod rules;
mod run;
mod shell;
mod test;
mod tools;
mod vm;

use std::process::ExitCode;

use clap::Parser;

/// Builds, runs and tests reaper.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build reaper and start the daemon
    Run(run::Args),
    /// Start a small contained leak, and show reaper catching it
    Demo(demo::Args),
    /// Install what the tests need, then run every check and test
    Test(test::Args),
    /// Measure what reaper costs, beside its peers
    Bench(bench::Measures),
    /// Run the long storms
    Soak(bench::Soaks),
    /// Rebuild the committed eBPF object
    Ebpf(ebpf::Args),
    /// Run the kernel-facing tests on other kernels, under QEMU
    Vm(vm::Args),
    /// Build the tarball, the .deb and the image archive
    Dist(dist::Args),
    /// Regenerate the plain manifest, and check the chart, alerts and workflow
    Deploy(deploy::Args),
    /// Try the packages on a contained Kubernetes node, and under Docker and podman
    E2e(e2e::Args),
    /// Score the verdicts on real programs, healthy and leaking
    Field(field::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Run(args) => run::run(args),
        Task::Demo(args) => demo::run(args),
        Task::Test(args) => test::run(args),
        Task::Bench(args) => bench::measure(args),
        Task::Soak(args) => bench::soak(args),
        Task::Ebpf(args) => ebpf::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Dist(args) => dist::run(args),
        Task::Deploy(args) => deploy::run(args),
        Task::E2e(args) => e2e::run(args),
        Task::Field(args) => field::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
