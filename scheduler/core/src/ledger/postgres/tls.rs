//! TLS to PostgreSQL, checking as much of the server's certificate as `sslmode` asks.

use std::sync::Arc;

use anyhow::{Context, ensure};
use lantern_proto::authority::provider;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

pub enum Check {
    /// Encrypts without checking who answers.
    Nothing,
    /// Against the certificates in this file.
    Issuer(String),
    /// With no file, against the machine's authorities.
    IssuerAndName(Option<String>),
}

pub fn connector(check: Check) -> anyhow::Result<MakeRustlsConnect> {
    let (trusted, check_name) = match check {
        Check::Nothing => (None, false),
        Check::Issuer(file) => (Some(certificates_in(&file)?), false),
        Check::IssuerAndName(Some(file)) => (Some(certificates_in(&file)?), true),
        Check::IssuerAndName(None) => (Some(rustls_native_certs::load_native_certs().certs), true),
    };
    let verifier = Verifier { trusted, check_name, algorithms: provider().signature_verification_algorithms };
    let tls = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(MakeRustlsConnect::new(
        tls.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth(),
    ))
}

fn certificates_in(file: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = || {
        let text = lantern_base::text::read(file.as_ref())?;
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?;
        ensure!(!certificates.is_empty(), "it holds no PEM certificate");
        Ok(certificates)
    };
    read().with_context(|| format!("cannot read sslrootcert {file}"))
}

#[derive(Debug)]
struct Verifier {
    trusted: Option<Vec<CertificateDer<'static>>>,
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
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(leaf)?;
            // A self-signed certificate is often given as its own root, which no chain can express.
            if !trusted.iter().any(|known| known.as_ref() == leaf.as_ref()) {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(trusted.iter().cloned());
                verify_server_cert_signed_by_trust_anchor(&parsed, &roots, chain, now, self.algorithms.all)?;
            }
            if self.check_name {
                verify_server_name(&parsed, name)?;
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
