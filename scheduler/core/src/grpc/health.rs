//! The standard health service, which says whether this coordinator serves.

use std::sync::Arc;
use std::time::Duration;

use lantern_proto::v1::{link_server, operator_server};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::coordinator::Coordinator;

/// The empty name stands for the whole server.
const SERVICES: [&str; 3] = ["", operator_server::SERVICE_NAME, link_server::SERVICE_NAME];
/// For the last report to reach the sockets, since nothing tells when it has.
const FAREWELL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Health(HealthReporter);

impl Health {
    /// Follows the coordinator for as long as the runtime lasts.
    pub async fn of(coordinator: Arc<Coordinator>) -> Self {
        let health = Self(HealthReporter::new());
        let mut is_serving = coordinator.is_serving();
        health.report(is_serving).await;
        let follower = health.clone();
        tokio::spawn(async move {
            loop {
                is_serving = !is_serving;
                coordinator.until_serving_is(is_serving).await;
                follower.report(is_serving).await;
            }
        });
        health
    }

    pub(super) fn service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.0.clone()))
    }

    /// Tells the watchers that the coordinator stops.
    pub async fn end(self) {
        self.report(false).await;
        tokio::time::sleep(FAREWELL).await;
    }

    async fn report(&self, is_serving: bool) {
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in SERVICES {
            self.0.set_service_status(service, status).await;
        }
    }
}
