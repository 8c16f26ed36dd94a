//! `check` and `next` for an operator's laptop, which has none of the coordinator's files.

use std::collections::BTreeMap;
use std::sync::Arc;

use lantern_base::names::JobName;
use lantern_jobs::job::Job;
use lantern_proto::v1;
use tonic::Status;

use super::{Api, offline};
use crate::catalog::Catalog;

impl Api {
    /// What `lantern check` finds on the coordinator's machine, and what is wrong with the caller's drafts.
    pub async fn check(&self, request: v1::CheckRequest) -> Result<v1::Checked, Status> {
        let asked = self.inspect_jobs().await?;
        let checking =
            self.coordinator.blocking(move |coordinator| Ok(offline::check(&coordinator.home, || Ok(asked))));
        let offline::Checked { jobs, mut findings } =
            checking.await?.map_err(|cause| Status::invalid_argument(format!("{cause:#}")))?;
        if !request.drafts.is_empty() {
            let of_drafts = self.check_drafts(request.drafts).await?;
            findings.errors.extend(of_drafts.errors.iter().map(|error| format!("{error} (in your draft)")));
            findings.warnings.retain(|warning| !of_drafts.warnings.contains(warning));
            findings.warnings.extend(of_drafts.warnings);
        }
        Ok(v1::Checked { jobs: jobs as u32, findings: Some(findings) })
    }

    /// Each as if it stood among the coordinator's jobs, in place of any of its name.
    async fn check_drafts(&self, drafts: BTreeMap<String, String>) -> Result<v1::Findings, Status> {
        let current = self.coordinator.catalog();
        let mut jobs = current.jobs.clone();
        let mut names = Vec::new();
        let mut errors = Vec::new();
        for (name, text) in &drafts {
            match name.parse::<JobName>() {
                Ok(name) => {
                    let job = Job::parse(name.clone(), text, &self.zone());
                    jobs.insert(name.clone(), job.map(Arc::new).map_err(|cause| format!("{cause:#}")));
                    names.push(name);
                }
                Err(cause) => errors.push(format!("jobs/{name}.toml: {cause}")),
            }
        }
        let mut with_drafts = Catalog::checked(current.settings.clone(), jobs, Vec::new());
        with_drafts.jobs.retain(|name, _| names.contains(name));
        errors.extend(with_drafts.jobs.values().filter_map(|job| job.as_ref().err().cloned()));
        let mut findings = self.inspect(&with_drafts).await?;
        findings.errors.extend(errors);
        offline::add_sure_refusals(&with_drafts, &mut findings);
        Ok(findings)
    }

    /// The text of a job's file, if it is valid.
    pub async fn job_file(&self, name: String) -> Result<v1::JobFile, Status> {
        let reading = self.coordinator.blocking(move |coordinator| Ok(offline::read_job(&coordinator.home, &name)));
        let job = reading.await?.map_err(|cause| Status::invalid_argument(format!("{cause:#}")))?;
        Ok(v1::JobFile { text: job.source })
    }

    pub async fn zone_name(&self) -> Result<String, Status> {
        self.notice_edits().await?;
        Ok(self.zone().iana_name().unwrap_or("UTC").to_owned())
    }
}
