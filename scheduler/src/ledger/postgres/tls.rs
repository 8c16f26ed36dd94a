//! `sslmode` and `sslrootcert`, with the meanings that libpq gives them.

use std::sync::Arc;

use anyhow::{Context, bail};
use lantern_proto::authority::provider;
use postgres::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

pub fn configure(url: &str) -> anyhow::Result<(postgres::Config, MakeRustlsConnect)> {
    // The URL is never quoted in an error, in case it holds a password.
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (ours, others): (Vec<&str>, Vec<&str>) = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
    let ours = reqwest::Url::parse(&format!("postgres:?{}", ours.join("&")))?;
    let value =
        |key: &str| ours.query_pairs().filter(|(name, _)| name == key).last().map(|(_, value)| value.into_owned());
    let mut config: postgres::Config =
        format!("{base}?{}", others.join("&")).parse().context("the ledger's URL cannot be read")?;
    let (mode, root_file) = (value("sslmode"), value("sslrootcert"));
    let (mode, check_chain, check_name) = match mode.as_deref().unwrap_or("prefer") {
        "disable" => (SslMode::Disable, false, false),
        "allow" | "prefer" => (SslMode::Prefer, false, false),
        "require" => (SslMode::Require, root_file.is_some(), false),
        "verify-ca" => (SslMode::Require, true, false),
        "verify-full" => (SslMode::Require, true, true),
        other => bail!("sslmode={other} is not one of disable, allow, prefer, require, verify-ca and verify-full"),
    };
    config.ssl_mode(mode);
    let roots = check_chain.then(|| roots(root_file.as_deref())).transpose()?;
    let verifier = Verifier { roots, check_name, algorithms: provider().signature_verification_algorithms };
    let tls = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok((
        config,
        MakeRustlsConnect::new(
            tls.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth(),
        ),
    ))
}

fn roots(file: Option<&str>) -> anyhow::Result<RootCertStore> {
    let certificates = match file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read sslrootcert {file}"))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

#[derive(Debug)]
struct Verifier {
    /// `None` encrypts without checking who answers, as `prefer` and `require` do.
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let leaf = ParsedCertificate::try_from(leaf)?;
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, chain, now, self.algorithms.all)?;
            if self.check_name {
                verify_server_name(&leaf, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
