//! Trusts one server certificate by its SHA-256.

use aws_lc_rs::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pin([u8; 32]);

impl TryFrom<String> for Pin {
    type Error = &'static str;

    /// OpenSSL and browsers put colons or spaces between the bytes.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = hex::FromHex::from_hex(text.replace([':', ' '], ""));
        bytes.map(Self).map_err(|_| "expected the certificate's SHA-256, as 64 hex digits")
    }
}

/// This checks neither the certificate's name nor its dates. The server must still prove that it has the key.
#[derive(Debug)]
pub struct PinVerifier {
    pub pin: Pin,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let actual = digest(&SHA256, certificate);
        if actual.as_ref() == self.pin.0 {
            return Ok(ServerCertVerified::assertion());
        }
        let actual = hex::encode(actual);
        Err(Error::General(format!(
            "its certificate has the SHA-256 {actual}, not the one in `tls.pin_sha256`"
        )))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
