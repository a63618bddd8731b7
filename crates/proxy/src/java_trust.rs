//! Certificates as a Java key store (JKS), which every release of Java reads.

use sha1::{Digest, Sha1};

const HEADER: [u32; 2] = [0xfeed_feed, 2];
const TRUSTED_CERTIFICATE: u32 = 2;
/// The password of Java's own `cacerts`. The format hashes `SALT` after it.
const PASSWORD: &str = "changeit";
const SALT: &str = "Mighty Aphrodite";

/// `certificates` are in DER.
pub(crate) fn key_store(certificates: &[Vec<u8>]) -> Option<Vec<u8>> {
    let text = |text: &str| {
        Some([&u16::try_from(text.len()).ok()?.to_be_bytes(), text.as_bytes()].concat())
    };
    let mut store = HEADER.map(u32::to_be_bytes).concat();
    store.extend(u32::try_from(certificates.len()).ok()?.to_be_bytes());
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&index.to_string())?);
        store.extend(0_u64.to_be_bytes());
        store.extend(text("X.509")?);
        store.extend(u32::try_from(certificate.len()).ok()?.to_be_bytes());
        store.extend(certificate);
    }
    let password: Vec<_> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    store.extend(
        Sha1::new().chain_update(password).chain_update(SALT).chain_update(&store).finalize(),
    );
    Some(store)
}
