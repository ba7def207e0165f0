//! Decides whether a server's certificate is trusted: by its CA, or by its SHA-256.

use aws_lc_rs::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use serde::Deserialize;

const DER_SEQUENCE: u8 = 0x30;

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

#[derive(Debug)]
pub struct Verifier {
    /// With a pin, neither the certificate's name nor its dates are checked. The server must still prove that it has the key.
    pub pin: Option<Pin>,
    pub roots: RootCertStore,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let actual = digest(&SHA256, certificate);
        let verify_chain = || {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            verify_server_name(&parsed, server_name)
        };
        let fingerprint = hex::encode(actual);
        let refusal = match self.pin {
            Some(pin) => (actual.as_ref() != pin.0).then(|| {
                format!("its certificate has the SHA-256 {fingerprint}, not the one in `tls.pin_sha256`")
            }),
            None => verify_chain().err().map(|error| {
                format!(
                    "{}; if you trust this very certificate, set `tls.pin_sha256 = \"{fingerprint}\"`",
                    describe(error)
                )
            }),
        };
        refusal.map_or(Ok(ServerCertVerified::assertion()), |message| Err(Error::General(message)))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        let is_valid = algorithms.any(|it| key.verify_signature(*it, message, signature.signature()).is_ok());
        if is_valid {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn describe(error: Error) -> String {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is not signed by a trusted CA; name a private CA in `tls.ca_file`".into()
        }
        Error::InvalidCertificate(CertificateError::Other(cause)) => {
            format!(
                "its certificate cannot be verified, as a self-signed or an X.509 v1 one cannot ({cause})"
            )
        }
        Error::InvalidCertificate(cause) => format!("its certificate is not valid: {cause}"),
        error => format!("its certificate cannot be verified: {error}"),
    }
}

/// Stock Splunk has an X.509 v1 certificate, which webpki reads only as a CA's.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    if let Ok(parsed) = ParsedCertificate::try_from(certificate) {
        return Ok(parsed.subject_public_key_info());
    }
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    // An anchor holds the key without its DER header.
    let contents = anchor.subject_public_key_info.as_ref();
    let header = match u16::try_from(contents.len()).map_err(|_| CertificateError::BadEncoding)?.to_be_bytes()
    {
        [0, short @ ..0x80] => vec![DER_SEQUENCE, short],
        [0, long] => vec![DER_SEQUENCE, 0x81, long],
        [high, low] => vec![DER_SEQUENCE, 0x82, high, low],
    };
    Ok([&header, contents].concat().into())
}
