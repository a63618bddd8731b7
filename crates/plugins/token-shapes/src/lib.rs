//! The shapes of well-known tokens. The engine masks them, and the `secrets` validator finds them.

pub struct Shape {
    pub kind: &'static str,
    pub prefixes: &'static [&'static str],
    /// Besides letters and digits.
    punctuation: &'static [u8],
    at_least: usize,
}

const fn shape(
    kind: &'static str,
    prefixes: &'static [&'static str],
    punctuation: &'static [u8],
    at_least: usize,
) -> Shape {
    Shape { kind, prefixes, punctuation, at_least }
}

pub const SHAPES: &[Shape] = &[
    shape("GitHub token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], b"", 30),
    shape("GitHub token", &["github_pat_"], b"_", 30),
    shape("GitLab token", &["glpat-", "gldt-", "glrt-"], b"_-", 20),
    shape("Anthropic key", &["sk-ant-"], b"_-", 20),
    shape("OpenAI key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], b"_-", 20),
    shape("OpenAI key", &["sk-"], b"", 32),
    shape("AWS access key", &["AKIA", "ASIA"], b"", 16),
    shape("Google key", &["AIza", "GOCSPX-", "ya29."], b"_-", 28),
    shape("Slack token", &["xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xapp-"], b"-", 16),
    shape("Slack webhook", &["hooks.slack.com/services/"], b"/", 30),
    shape("Stripe key", &["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], b"", 20),
    shape("npm token", &["npm_"], b"", 36),
    shape("PyPI token", &["pypi-AgE"], b"_-", 40),
    shape("Hugging Face token", &["hf_"], b"", 34),
    shape("SendGrid key", &["SG."], b"_-.", 60),
    shape("Vault token", &["hvs."], b"_-", 24),
    shape("age key", &["AGE-SECRET-KEY-1"], b"", 50),
    shape("JSON Web Token", &["eyJ"], b"_-.", 40),
];

/// For each of a secret's first three bytes: a bit for each shape that can have that byte there.
static OPENINGS: [[u32; 256]; 3] = {
    const fn add(openings: &mut [[u32; 256]; 3], prefix: &str, bit: usize) {
        let mut at = 0;
        while at < openings.len() {
            openings[at][prefix.as_bytes()[at] as usize] |= 1 << bit;
            at += 1;
        }
    }
    let mut openings = [[0; 256]; 3];
    let mut index = 0;
    while index < SHAPES.len() {
        let mut prefix = 0;
        while prefix < SHAPES[index].prefixes.len() {
            add(&mut openings, SHAPES[index].prefixes[prefix], index);
            prefix += 1;
        }
        index += 1;
    }
    add(&mut openings, "://", index);
    add(&mut openings, "-----", index + 1);
    openings
};

/// Whether a token, a URL's `://` or a key's `-----` could start here, whatever follows.
#[inline]
pub fn could_open(bytes: &[u8]) -> bool {
    let shapes =
        |at: usize| bytes.get(at).map_or(u32::MAX, |&byte| OPENINGS[at][usize::from(byte)]);
    shapes(0) & shapes(1) & shapes(2) != 0
}

impl Shape {
    pub fn takes(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || self.punctuation.contains(&byte)
    }

    /// Whether what follows a prefix makes a token.
    pub fn fits(&self, body: &[u8]) -> bool {
        body.len() >= self.at_least
            && match self.prefixes[0] {
                "eyJ" => body.iter().filter(|&&byte| byte == b'.').count() >= 2,
                "AKIA" => body.len() == self.at_least && !body.iter().any(u8::is_ascii_lowercase),
                _ => true,
            }
    }
}
