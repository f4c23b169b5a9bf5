//! The `reaper` binary again, so that cargo rebuilds it whenever it builds these tests.

fn main() -> std::process::ExitCode {
    reaper::main()
}
