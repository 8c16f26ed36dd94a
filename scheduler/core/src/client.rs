//! An operator's connection to the coordinator, from its own home or from a laptop's.

use std::path::Path;

use lantern_base::identity;
use lantern_base::terminal::{Usage, usage};
use lantern_proto::v1::operator_client::OperatorClient;
use lantern_proto::{LARGEST_MESSAGE_BYTES, dial};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;

use crate::home;

/// The home's own certificate is shared by whoever can read it, so the record also takes a login name.
pub const USER_HEADER: &str = "lantern-user";

pub type Client = OperatorClient<InterceptedService<Channel, NameUser>>;

#[derive(Clone)]
pub struct NameUser;

impl Interceptor for NameUser {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        if let Some(user) = ["SUDO_USER", "USER"].into_iter().find_map(|key| std::env::var(key).ok()?.parse().ok()) {
            request.metadata_mut().insert(USER_HEADER, user);
        }
        Ok(request)
    }
}

pub async fn connect(home: &Path) -> anyhow::Result<Client> {
    if !identity::exists(home) {
        return Err(usage(format!(
            "{} is not set up; run `lantern init`, or `lantern join TOKEN` on a laptop, or give --home",
            home.display()
        )));
    }
    let local = home::is_coordinators(home);
    let mut credentials = if local { home::local_credentials(home) } else { identity::load(home) }.usage()?;
    let connection = dial::connect(&credentials).await?;
    if !local && credentials.refresh(&connection, connection.greeted.now).await? {
        identity::save(home, &credentials)?;
    }
    Ok(OperatorClient::with_interceptor(connection.channel, NameUser)
        .max_decoding_message_size(4 * LARGEST_MESSAGE_BYTES))
}
