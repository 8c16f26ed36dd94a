use lantern_agent::policy::{self, Policy};
use lantern_core::cli::AgentParts;

fn main() -> std::process::ExitCode {
    lantern_host::process::supervise_if_asked();
    lantern_agent::writeback::work_if_asked();
    // The demo starts its agent from this executable, so that it needs nothing else installed.
    if std::env::args_os().next().is_some_and(|name| std::path::Path::new(&name).ends_with(lantern_agent::cli::PROGRAM))
    {
        return lantern_agent::cli::main(std::env::args_os());
    }
    let agent_parts =
        AgentParts { demo: lantern::demo::run, schema: || lantern_base::schema::of_file::<Policy>(policy::FILE_NAME) };
    lantern_core::cli::main(std::env::args_os(), agent_parts)
}
