//! The files of a `--tls-dir`.

/// The certificate of the cluster's authority.
pub const AUTHORITY_FILE: &str = "ca.pem";

/// A daemon's certificate.
pub const CERTIFICATE_FILE: &str = "node.pem";

/// Its private key.
pub const KEY_FILE: &str = "node.key";

/// The DNS name that every daemon's certificate must have.
pub const PEER_NAME: &str = "peer.blockd.invalid";

/// The cryptography behind every TLS connection.
#[cfg(any(feature = "daemon", feature = "s3"))]
#[allow(deprecated, reason = "the post-quantum provider adds minutes of C to each build")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // AES-128 is the quicker, and as strong as the keys.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider
}
