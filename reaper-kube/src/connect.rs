//! A client of the API server that trusts what kubectl trusts.

use std::sync::Arc;

use anyhow::Result;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::{Client, Config};
use reaper_core::text::printable;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

/// A small cluster's server can present its authority's own certificate. kubectl takes that, and
/// rustls does not.
#[derive(Debug)]
struct AuthorityAsServer {
    certificate: CertificateDer<'static>,
    usual: Arc<WebPkiServerVerifier>,
}

pub fn client(config: Config) -> Result<Client> {
    let Some(certificate) = authority_named_as_server(&config) else {
        return Ok(Client::try_from(config)?);
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(config.root_cert.iter().flatten().map(|one| one[..].into()));
    let mut tls = config.rustls_client_config()?;
    let provider = tls.crypto_provider().clone();
    let usual = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build()?;
    tls.dangerous().set_certificate_verifier(Arc::new(AuthorityAsServer { certificate, usual }));
    let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls);
    let connector = connector.https_only().enable_http1().build();
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(
            hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector),
        );
    Ok(Client::new(service, config.default_namespace))
}

fn authority_named_as_server(config: &Config) -> Option<CertificateDer<'static>> {
    if config.proxy_url.is_some() || config.tls_server_name.is_some() {
        return None;
    }
    let name = ServerName::try_from(config.cluster_url.host()?).ok()?;
    let mut authorities = config.root_cert.iter().flatten().cloned().map(CertificateDer::from);
    authorities.find(|one| {
        let parsed = ParsedCertificate::try_from(one);
        parsed.is_ok_and(|parsed| rustls::client::verify_server_name(&parsed, &name).is_ok())
    })
}

impl ServerCertVerifier for AuthorityAsServer {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // The handshake's signature still has to prove that the server holds its key.
        if *presented == self.certificate {
            return Ok(ServerCertVerified::assertion());
        }
        self.usual.verify_server_cert(presented, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// One line. kube's errors repeat their causes, and end with a dump of the server's answer.
pub fn describe(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain() {
        let answer = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status.message.clone()),
            _ => None,
        };
        let words = answer.clone().unwrap_or_else(|| cause.to_string());
        if !text.contains(&words) {
            text += if text.is_empty() { "" } else { ": " };
            text += &words;
        }
        if answer.is_some() {
            break;
        }
    }
    // A daemon's words are printable already, and must not be escaped twice.
    if text.contains(char::is_control) { printable(text.as_bytes()) } else { text }
}
