//! The list of formats, and the names of files that stand for each.

use std::path::Path;

use anyhow::bail;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::syntax::Syntax;
use super::{conf, env, ini, json, switch, toml, yaml};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Json,
    Toml,
    Yaml,
    Ini,
    Env,
}

/// How a file is read. The journal keeps this.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Switch,
    /// INI or env, as the text shows.
    Conf,
    Unknown,
    #[serde(untagged)]
    Known(Format),
}

impl Reading {
    pub fn by_name(file: &Path) -> Self {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let (stem, extension) = name.rsplit_once('.').unwrap_or(("", &name));
        let folder = file.parent().unwrap_or(file);
        match extension {
            "json" => Self::Known(Format::Json),
            "toml" => Self::Known(Format::Toml),
            "yaml" | "yml" => Self::Known(Format::Yaml),
            "ini" => Self::Known(Format::Ini),
            "env" => Self::Known(Format::Env),
            // Code, even under a name such as `.env.py`.
            "py" | "js" | "mjs" | "cjs" | "ts" | "php" | "rb" | "lua" | "xml" => Self::Unknown,
            _ if stem.split('.').any(|part| part == "env") => Self::Known(Format::Env),
            _ if folder.ends_with("etc/default") || folder.ends_with("etc/sysconfig") => Self::Known(Format::Env),
            "conf" | "cfg" | "cnf" | "sh" => Self::Conf,
            _ if stem.is_empty() => Self::Conf,
            _ => Self::Unknown,
        }
    }

    pub fn syntax(self) -> anyhow::Result<&'static dyn Syntax> {
        Ok(match self {
            Self::Known(Format::Json) => &json::Json,
            Self::Known(Format::Toml) => &toml::Toml,
            Self::Known(Format::Yaml) => &yaml::Yaml,
            Self::Known(Format::Ini) => &ini::Ini,
            Self::Known(Format::Env) => &env::Env::ShellWords,
            Self::Switch => &switch::Switch,
            Self::Conf => &conf::Conf,
            Self::Unknown => bail!(
                "the file's name is not that of a format that lantern can edit; if it is json, toml, yaml, ini or env, \
                 say so with the flag's `format`, and otherwise move the setting to such a file"
            ),
        })
    }
}
