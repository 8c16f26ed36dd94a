//! TLS to PostgreSQL, as the URL's `ssl…` options ask for it.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use lantern_proto::authority::provider;
use rustls::SupportedProtocolVersion;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::Options;
use super::verifier::{Name, Verifier};

/// By their minor numbers. Lantern speaks only the last two.
const VERSIONS: [(&str, u8); 4] = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

pub enum Check {
    /// Encrypts without checking who answers.
    Nothing,
    /// Against the certificates in this file.
    Issuer(String),
    /// With no file, against the machine's authorities.
    IssuerAndName(Option<String>),
}

pub struct Tls {
    check: Check,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
    /// The files of the client's certificate and of its key.
    identity: Option<(String, String)>,
}

impl Tls {
    pub fn of(options: &mut Options, check: Check) -> anyhow::Result<Self> {
        let oldest = options.take_choice("ssl_min_protocol_version", &VERSIONS)?.unwrap_or(2);
        let newest = options.take_choice("ssl_max_protocol_version", &VERSIONS[2..])?.unwrap_or(3);
        ensure!(oldest <= newest, "ssl_min_protocol_version is above ssl_max_protocol_version");
        let allowed = [(3, &TLS13), (2, &TLS12)].into_iter().filter(|(minor, _)| (oldest..=newest).contains(minor));
        let sends_name = options.take_choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true);
        let offers_identity = options.take_choice("sslcertmode", &[("disable", false), ("allow", true)])?;
        let identity = match (options.take("sslcert"), options.take("sslkey")) {
            _ if offers_identity == Some(false) => None,
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((certificate, key)),
            _ => bail!("sslcert and sslkey go together; give both"),
        };
        Ok(Self { check, versions: allowed.map(|(_, version)| version).collect(), sends_name, identity })
    }

    pub fn connector(self) -> anyhow::Result<MakeRustlsConnect> {
        let verifier = match self.check {
            Check::Nothing => Verifier::trusting_anyone(),
            Check::Issuer(file) => Verifier::trusting(certificates_in("sslrootcert", &file)?, Name::Any),
            Check::IssuerAndName(Some(file)) => {
                Verifier::trusting(certificates_in("sslrootcert", &file)?, Name::AlternativeOrCommon)
            }
            Check::IssuerAndName(None) => {
                Verifier::trusting(rustls_native_certs::load_native_certs().certs, Name::Alternative)
            }
        };
        let builder = rustls::ClientConfig::builder_with_provider(provider()).with_protocol_versions(&self.versions)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => builder
                .with_client_auth_cert(certificates_in("sslcert", &certificate)?, key_in(&key)?)
                .context("sslcert must be a version 3 certificate, and sslkey its key")?,
        };
        config.enable_sni = self.sends_name;
        // `sslnegotiation=direct` needs it.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates_in(option: &str, file: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = || {
        let text = lantern_base::text::read(file.as_ref())?;
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?;
        ensure!(!certificates.is_empty(), "it holds no PEM certificate");
        Ok(certificates)
    };
    read().with_context(|| format!("cannot read {option} {file}"))
}

fn key_in(file: &str) -> anyhow::Result<PrivateKeyDer<'static>> {
    let text = lantern_base::text::read(file.as_ref()).with_context(|| format!("cannot read sslkey {file}"))?;
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes()).ok();
    key.with_context(|| format!("sslkey {file} holds no PEM key, or an encrypted one"))
}
