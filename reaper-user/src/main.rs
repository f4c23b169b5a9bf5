fn main() -> std::process::ExitCode {
    reaper::main()
}
