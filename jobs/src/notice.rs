//! What lantern tells the operator, as plain text. Each channel adds its own markup and escaping.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// For programs that route notices: `report`, `alert`, `test` and so on.
    pub kind: String,
    /// The finding, which is all that a locked phone shows.
    pub title: String,
    pub blocks: Vec<Block>,
    /// The same facts for programs. Only webhooks carry it.
    pub data: serde_json::Value,
}

/// Lines that belong together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub heading: Option<String>,
    pub lines: Vec<String>,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title)?;
        for block in &self.blocks {
            for (index, line) in block.heading.iter().chain(&block.lines).enumerate() {
                write!(f, "{}{line}", if index == 0 { "\n\n" } else { "\n" })?;
            }
        }
        Ok(())
    }
}
