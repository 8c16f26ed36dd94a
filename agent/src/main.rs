fn main() -> std::process::ExitCode {
    lantern_agent::process::keep_if_asked();
    lantern_agent::cli::main(std::env::args_os())
}
