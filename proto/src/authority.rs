//! The coordinator's certificate authority, and the TLS settings of its listener.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

use crate::v1;

/// The name that every coordinator's certificate carries, so that tunnels and NAT need no set-up.
pub const SERVER_NAME: &str = "lantern-coordinator";
const AUTHORITY_LIFETIME: Duration = Duration::from_secs(100 * 365 * 86_400);
/// The length of an uncompressed P-256 point.
const PUBLIC_KEY_BYTES: usize = 65;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    der: CertificateDer<'static>,
}

impl Authority {
    /// A new authority's certificate and private key, in PEM.
    pub fn generate() -> anyhow::Result<(String, String)> {
        let key = new_key()?;
        Ok((authority_params().self_signed(&key)?.pem(), key.serialize_pem()))
    }

    pub fn load(certificate_pem: &str, key_pem: &str) -> anyhow::Result<Self> {
        Ok(Self {
            issuer: Issuer::new(authority_params(), KeyPair::from_pem(key_pem)?),
            pem: certificate_pem.to_owned(),
            der: CertificateDer::from_pem_slice(certificate_pem.as_bytes())?,
        })
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.der)
    }

    /// A certificate that can only be used as a client, so that no agent can pose as the coordinator.
    pub fn issue(&self, name: &str, public_key: &[u8], lifetime: Duration) -> anyhow::Result<v1::Certificate> {
        check_key(public_key)?;
        let mut params = params(name, lifetime);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(v1::Certificate {
            certificate_pem: params.signed_by(&Point(public_key), &self.issuer)?.pem(),
            authority_pem: self.pem.clone(),
            renew_at: (since_epoch() + lifetime / 2).as_secs().cast_signed(),
        })
    }

    /// Listener settings with a fresh key and certificate. Callers without a certificate are let in,
    /// for enrolment; each service decides for itself.
    pub fn server_config(&self, hosts: &[String], lifetime: Duration) -> anyhow::Result<ServerConfig> {
        let key = new_key()?;
        let mut params = params(SERVER_NAME, lifetime);
        let names = hosts.iter().map(String::as_str).chain([SERVER_NAME, "localhost", "127.0.0.1"]);
        params.subject_alt_names =
            CertificateParams::new(names.map(String::from).collect::<Vec<_>>())?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone(), self.der.clone()];
        let mut roots = RootCertStore::empty();
        roots.add(self.der.clone())?;
        let callers = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).allow_unauthenticated();
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(callers.build()?)
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check that a certificate has not expired.
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

pub(crate) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub fn check_key(public_key: &[u8]) -> anyhow::Result<()> {
    ensure!(public_key.len() == PUBLIC_KEY_BYTES, "the public key is not a P-256 point");
    Ok(())
}

/// The other provider needs CMake on some platforms, and a fresh machine need only have a C compiler.
#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn fingerprint(certificate: &[u8]) -> String {
    blake3::hash(certificate).to_hex()[..32].to_owned()
}

/// The public key in a certificate of ours. It is who a caller is, since renewal keeps it.
pub fn public_key(certificate: &CertificateDer<'_>) -> anyhow::Result<Vec<u8>> {
    let info = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
    Ok(info.last_chunk::<PUBLIC_KEY_BYTES>().context("the certificate's key is not P-256")?.to_vec())
}

fn authority_params() -> CertificateParams {
    let mut params = params("lantern authority", AUTHORITY_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn params(name: &str, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // A fixed start, well in the past: a certificate made while the clock ran ahead must still work
    // once the clock has been put right.
    params.not_before = rcgen::date_time_ymd(2020, 1, 1);
    params.not_after = (UNIX_EPOCH + since_epoch() + lifetime).into();
    params
}

pub(crate) fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

struct Point<'a>(&'a [u8]);

impl PublicKeyData for Point<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}
