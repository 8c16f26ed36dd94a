//! `lantern demo`.

pub fn run(_serve: bool, _json: bool) -> anyhow::Result<u8> {
    anyhow::bail!("the demo is not built yet")
}
