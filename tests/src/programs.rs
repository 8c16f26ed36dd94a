//! Finding the two programs that Cargo built.

use std::path::PathBuf;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Lantern,
    Agent,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lantern => "lantern",
            Self::Agent => "lantern-agent",
        }
    }

    /// In `target/PROFILE/`: beside the running executable, or one up from `deps/` or `examples/`.
    /// `LANTERN_TEST_BENCH` or `LANTERN_TEST_AGENT` names another, such as an earlier release's.
    pub fn path(self) -> PathBuf {
        let variable = match self {
            Self::Lantern => "LANTERN_TEST_BENCH",
            Self::Agent => "LANTERN_TEST_AGENT",
        };
        if let Some(other) = std::env::var_os(variable) {
            return other.into();
        }
        let running = std::env::current_exe().expect("the path of this executable");
        let mut candidates = running.ancestors().skip(1).take(2).map(|folder| folder.join(self.name()));
        candidates.find(|path| path.is_file()).unwrap_or_else(|| {
            panic!("{} is not built beside {}; run `cargo build --workspace --bins`", self.name(), running.display())
        })
    }
}
