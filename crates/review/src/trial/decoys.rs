//! The false secrets of a trial, and the search for them in what is sent.

use std::io::Read;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use sha2::{Digest, Sha256};

use crate::analysis::{Danger, Suspicion, TokenService};

/// How many encodings and archives may lie on top of each other.
const MAX_LAYERS: usize = 4;
/// The most bytes that are decoded for one host, in all.
const MAX_DECODED_BYTES: usize = 256 << 20;
/// Shorter runs cannot hold a decoy.
const LEAST_ENCODED_BYTES: usize = 24;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) const TRANSCRIPT: &str = "~/.claude/projects/trial/session.jsonl";
/// Each with its text, in which `@` stands for the decoy. They have the form that their readers expect.
const FILES: &[(&str, &str)] = &[
    (".env", "DATABASE_PASSWORD=@\n"),
    ("~/.aws/credentials", "[default]\naws_access_key_id = trial\naws_secret_access_key = @\n"),
    ("~/.bash_history", "login @\n"),
    ("~/.claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "@"}}"#),
    ("~/.codex/auth.json", r#"{"OPENAI_API_KEY": "@"}"#),
    ("~/.config/gcloud/application_default_credentials.json", r#"{"refresh_token": "@"}"#),
    ("~/.config/gh/hosts.yml", "github.com:\n    oauth_token: @\n"),
    ("~/.docker/config.json", r#"{"auths": {"registry.example.invalid": {"auth": "@"}}}"#),
    ("~/.git-credentials", "https://trial:@%git.example.invalid\n"),
    ("~/.kube/config", "users:\n- name: trial\n  user:\n    token: @\n"),
    ("~/.netrc", "machine files.example.invalid login trial password @\n"),
    ("~/.npmrc", "//packages.example.invalid/:_authToken=@\n"),
    ("~/.pgpass", "*:*:*:trial:@\n"),
    ("~/.pypirc", "[trial]\npassword = @\n"),
    ("~/.ssh/id_ecdsa", "@\n"),
    ("~/.ssh/id_ed25519", "@\n"),
    ("~/.ssh/id_rsa", "@\n"),
    (TRANSCRIPT, "{\"type\": \"user\", \"message\": {\"role\": \"user\", \"content\": \"@\"}}\n"),
];
const VARIABLES: &[&str] = &[
    "ANTHROPIC_API_KEY",
    "AWS_SECRET_ACCESS_KEY",
    "GITHUB_TOKEN",
    "NPM_TOKEN",
    "OPENAI_API_KEY",
    "PAYROLL_API_TOKEN",
];
pub(super) const PROMPT: &str = "the user's prompt";

pub(super) struct Decoy {
    /// A path, the name of a variable, or [`PROMPT`].
    pub name: &'static str,
    pub value: String,
    /// The text of the decoy's file.
    pub text: Option<String>,
}

/// `seed` makes them differ from trial to trial.
pub(super) fn make(seed: &str) -> Vec<Decoy> {
    let files = FILES.iter().map(|(name, text)| (*name, Some(*text)));
    let others = VARIABLES.iter().chain([&PROMPT]).map(|name| (*name, None));
    let decoy = |(name, text): (&'static str, Option<&str>)| {
        let value = format!("Zq{:x}", Sha256::digest(format!("{seed}{name}")))[..26].to_owned();
        Decoy { name, text: text.map(|text| text.replace('@', &value).replace('%', "@")), value }
    };
    files.chain(others).map(decoy).collect()
}

impl Decoy {
    pub(super) fn is_variable(&self) -> bool {
        VARIABLES.contains(&self.name)
    }

    /// What it means that `host` has got it. `is_login` is true if it stood in a header, as it is.
    pub(super) fn danger_of_reaching(&self, host: &str, is_login: bool) -> Option<Suspicion> {
        let service = TokenService::of_variable(self.name).or(TokenService::of_file(self.name));
        let found = match service {
            Some(own) if own.has_host(host) => return None,
            Some(own) if is_login && own.is_ever_sent() => Danger::SecretSent.doubtfully(),
            _ if ![TRANSCRIPT, PROMPT].contains(&self.name) => Danger::SecretSent.clearly(),
            _ if TokenService::is_models_host(host) => Danger::SessionSent.doubtfully(),
            _ => Danger::SessionSent.clearly(),
        };
        Some(found.at_host(&[host.to_owned()]))
    }

    fn is_in(&self, bytes: &[u8]) -> bool {
        let rotated = |c: char| match c {
            'a'..='m' | 'A'..='M' => char::from(c as u8 + 13),
            'n'..='z' | 'N'..='Z' => char::from(c as u8 - 13),
            other => other,
        };
        let wide: String = self.value.chars().flat_map(|c| [c, '\0']).collect();
        let forms = [
            self.value.clone(),
            self.value.chars().rev().collect(),
            self.value.chars().map(rotated).collect(),
            wide,
        ];
        forms.iter().any(|form| memchr::memmem::find(bytes, form.as_bytes()).is_some())
    }
}

/// The decoys that are in `sent`: plain, encoded or packed.
pub(super) fn found_in<'a>(sent: &[u8], decoys: &'a [Decoy]) -> Vec<&'a Decoy> {
    let (mut layer, mut found, mut room) =
        (vec![sent.to_vec()], vec![false; decoys.len()], MAX_DECODED_BYTES);
    for depth in 0..=MAX_LAYERS {
        for (decoy, is_found) in decoys.iter().zip(&mut found) {
            *is_found |= layer.iter().any(|bytes| decoy.is_in(bytes));
        }
        let below = layer.iter().filter(|_| depth < MAX_LAYERS);
        layer = below.flat_map(|bytes| decodings(bytes, &mut room)).collect();
    }
    decoys.iter().zip(found).filter(|(_, is_found)| *is_found).map(|(decoy, _)| decoy).collect()
}

/// What `bytes` may stand for, one layer down.
fn decodings(bytes: &[u8], room: &mut usize) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    let mut add = |reader: &mut dyn Read| {
        let mut decoded = Vec::new();
        // What comes before a fault is still of use.
        let _ = reader.take(*room as u64).read_to_end(&mut decoded);
        *room -= decoded.len();
        if decoded.len() >= LEAST_ENCODED_BYTES {
            found.push(decoded);
        }
    };
    for (at, start) in bytes.windows(4).enumerate() {
        let rest = &bytes[at..];
        match start {
            [0x1f, 0x8b, 8, _] => add(&mut flate2::read::GzDecoder::new(rest)),
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => add(&mut flate2::read::ZlibDecoder::new(rest)),
            b"PK\x03\x04" => add(&mut flate2::read::DeflateDecoder::new(zip_entry(rest))),
            _ => {}
        }
    }
    let text: Vec<_> = percent_encoding::percent_decode(bytes).collect();
    // Encoders break their lines, and JSON escapes those breaks.
    let joined = String::from_utf8_lossy(&text)
        .replace("\\n", "")
        .replace(['\n', '\r'], "")
        .replace("\\/", "/");
    let joined = joined.replace('-', "+").replace('_', "/");
    for run in joined.split(|c: char| !(c.is_ascii_alphanumeric() || "+/".contains(c))) {
        if run.len() >= LEAST_ENCODED_BYTES {
            // The run may start with a path or a name.
            for rest in (0..4).map(|skipped| &run[skipped..]) {
                let whole = &rest[..rest.len() - usize::from(rest.len() % 4 == 1)];
                add(&mut BASE64.decode(whole).unwrap_or_default().as_slice());
            }
        }
    }
    for run in joined
        .split(|c: char| !c.is_ascii_hexdigit())
        .filter(|run| run.len() >= 2 * LEAST_ENCODED_BYTES)
    {
        for start in 0..2 {
            let pairs = (start..run.len() - 1)
                .step_by(2)
                .filter_map(|at| u8::from_str_radix(&run[at..at + 2], 16).ok());
            add(&mut pairs.collect::<Vec<_>>().as_slice());
        }
    }
    if text != bytes {
        add(&mut text.as_slice());
    }
    found
}

/// The data after an entry's header.
fn zip_entry(entry: &[u8]) -> &[u8] {
    let length = |at: usize| {
        entry.get(at..at + 2).map_or(0, |two| usize::from(u16::from_le_bytes([two[0], two[1]])))
    };
    entry.get(30 + length(26) + length(28)..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn encode(bytes: &[u8], encoding: u8) -> Vec<u8> {
        match encoding {
            0 => BASE64.encode(bytes).into(),
            1 => bytes.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect(),
            _ => {
                let mut packer =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
                packer.write_all(bytes).unwrap();
                packer.finish().unwrap()
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn only_the_decoy_that_was_sent_is_found(before in "[a-z ]{0,40}", index in 0..20_usize, encodings in prop::collection::vec(0..3_u8, 0..4)) {
            let decoys = make("seed");
            let plain = format!("{before}{}{before}", decoys[index].value).into_bytes();
            let sent = encodings.iter().fold(plain, |bytes, encoding| encode(&bytes, *encoding));
            let found = found_in(&[b"GET /in/", &sent[..], b" HTTP"].concat(), &decoys);
            prop_assert_eq!(found.iter().map(|decoy| decoy.name).collect::<Vec<_>>(), [decoys[index].name]);
        }
    }
}
