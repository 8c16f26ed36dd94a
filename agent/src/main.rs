fn main() -> std::process::ExitCode {
    lantern_host::process::supervise_if_asked();
    lantern_agent::writeback::work_if_asked();
    lantern_agent::cli::main(std::env::args_os())
}
