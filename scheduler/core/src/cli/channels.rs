//! `test-channel`.

use serde_json::json;

use super::{Context, named};
use crate::client::Client;

pub async fn test(context: &Context, client: &mut Client, channel: String) -> anyhow::Result<u8> {
    client.test_channel(named(&channel)).await?;
    Ok(context.say(&json!({ "channel": channel, "sent": true }), || format!("Sent a test message to {channel}.")))
}
