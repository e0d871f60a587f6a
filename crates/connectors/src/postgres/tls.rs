//! libpq's `sslmode`, on rustls.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use semel_core::{Error, Result};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::libpq::Settings;

pub struct Tls {
    pub connector: MakeRustlsConnect,
    pub mode: SslMode,
    /// What to try if the server's rules turn the first attempt down.
    pub fallback: Option<SslMode>,
}

impl Tls {
    pub fn new(settings: &Settings) -> Result<Self> {
        let root = settings.file("sslrootcert", ".postgresql/root.crt");
        let is_system = root.as_deref() == Some(Path::new("system"));
        let (mode, fallback, checks_chain, checks_name) = match settings.get("sslmode").unwrap_or_default() {
            "disable" => (SslMode::Disable, None, false, false),
            _ if is_system => (SslMode::Require, None, true, true),
            "allow" => (SslMode::Disable, Some(SslMode::Require), false, false),
            "prefer" => (SslMode::Prefer, Some(SslMode::Disable), false, false),
            "require" => (SslMode::Require, None, root.is_some(), false),
            "verify-ca" if root.is_some() => (SslMode::Require, None, true, false),
            "verify-ca" | "verify-full" => (SslMode::Require, None, true, true),
            _ => {
                return Err(Error::usage(
                    "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full",
                ));
            }
        };
        let roots = checks_chain.then(|| trusted(root.as_deref().filter(|_| !is_system))).transpose()?;
        #[expect(deprecated, reason = "the other provider needs more than a C compiler on some platforms")]
        let provider = Arc::new(ring::default_provider());
        let verifier =
            Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::failed)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match settings.file("sslcert", ".postgresql/postgresql.crt") {
            Some(chain) => {
                let key =
                    settings.file("sslkey", ".postgresql/postgresql.key").unwrap_or_else(|| chain.clone());
                let key = PrivateKeyDer::from_pem_file(&key)
                    .map_err(|_| unreadable(&key, "an unencrypted private key"))?;
                builder
                    .with_client_auth_cert(certificates(&chain)?, key)
                    .map_err(|cause| Error::usage(format!("sslcert and sslkey: {cause}")))?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { connector: MakeRustlsConnect::new(config), mode, fallback })
    }
}

fn unreadable(path: &Path, what: &str) -> Error {
    Error::usage(format!("can't read {what} in PEM from {}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect).ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| unreadable(path, "a certificate"))
}

fn trusted(path: Option<&Path>) -> Result<(RootCertStore, Vec<CertificateDer<'static>>)> {
    let found = path.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(found.iter().cloned());
    Ok((store, if path.is_some() { found } else { Vec::new() }))
}

/// Checks as much as the mode asks for. The handshake's own signature is always checked.
#[derive(Debug)]
struct Verifier {
    /// Authorities, and certificates that are trusted as they are, which is how a self-signed one is used.
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some((authorities, pinned)) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            if !pinned.contains(certificate) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    authorities,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
