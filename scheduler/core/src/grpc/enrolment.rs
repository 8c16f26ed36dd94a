//! The Enrolment and Membership services.

use lantern_base::moment;
use lantern_proto::v1::enrolment_server::Enrolment;
use lantern_proto::v1::membership_server::Membership;
use lantern_proto::{authority, v1, version};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::{Service, caller};

/// So that strangers cannot crowd the engine's mailbox.
static ENROLMENTS: Semaphore = Semaphore::const_new(32);

impl Service {
    fn issue(&self, name: &str, public_key: &[u8]) -> Result<Response<v1::Certificate>, Status> {
        let issued = self.0.authority.issue(name, public_key, self.0.settings().certificate_lifetime.duration());
        issued.map(Response::new).map_err(|cause| Status::invalid_argument(format!("{cause:#}")))
    }
}

#[tonic::async_trait]
impl Enrolment for Service {
    async fn enrol(&self, request: Request<v1::EnrolRequest>) -> Result<Response<v1::Certificate>, Status> {
        let v1::EnrolRequest { protocol, secret, public_key } = request.into_inner();
        version::check(protocol, "the joining machine's lantern")?;
        let _permit =
            ENROLMENTS.try_acquire().map_err(|_| Status::unavailable("too many enrolments at once; try again"))?;
        // Before the token is spent on it.
        authority::check_key(&public_key).map_err(|cause| Status::invalid_argument(cause.to_string()))?;
        let key = authority::fingerprint(&public_key);
        let name = self.0.act(move |engine| engine.enrol(&secret, &key)).await?;
        self.issue(&name, &public_key)
    }
}

#[tonic::async_trait]
impl Membership for Service {
    async fn greet(&self, request: Request<v1::Greeting>) -> Result<Response<v1::Greeted>, Status> {
        let peer = caller(&request)?.peer;
        version::check(request.get_ref().protocol, &format!("the {} {}", peer.role.as_str(), peer.name))?;
        // A caller stays with the first coordinator that greets it.
        self.0.prove_lead().await?;
        Ok(Response::new(v1::Greeted {
            protocol: version::PROTOCOL,
            addresses: self.0.settings().addresses(),
            now: moment::now().as_second(),
        }))
    }

    async fn renew(&self, request: Request<v1::RenewRequest>) -> Result<Response<v1::Certificate>, Status> {
        let caller = caller(&request)?;
        tracing::info!(name = %caller.peer.name, "certificate renewed");
        self.issue(&caller.peer.name, &caller.public_key)
    }
}
