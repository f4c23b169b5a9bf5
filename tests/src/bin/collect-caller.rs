//! Reaches the calling side of `collect` with no plan: `--check` or `--call`, and a job on stdin.

fn main() -> std::process::ExitCode {
    reaper_tests::collect_caller()
}
