//! A world with mock servers. Each run has a private network, where every name is faked.

use crate::harness::{CANARY, Ran, World};

const NAMES: [&str; 6] =
    ["api.github.com", "github.com", "web.test", "other.test", "ghe.test", "uncertified.test"];
pub const GITHUB: &[&str] = &["--grant", "github-read"];
pub const WEB: &[&str] = &["--allow-net", "web.test"];

pub struct Online(pub World);

impl Online {
    pub fn new() -> Self {
        let mut world = World::new();
        let hosts: String = NAMES
            .iter()
            .zip(1..)
            .map(|(name, last)| format!("203.0.113.{last} {name}\n"))
            .collect();
        world.write("../net/hosts", format!("127.0.0.1 localhost\n127.0.0.2 inner.test\n{hosts}"));
        world.write("../net/seen", "");
        let certified = NAMES[..5].join(",DNS:");
        world.sh(&format!(
            "git clone -q --bare . ../net/repos/o/r.git && git remote add origin https://github.com/o/r.git && cd ../net
            new() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \"$@\"; }}
            new -subj /CN=ca -keyout ca.key -out ca.pem
            new -subj /CN=mock -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false -addext subjectAltName=DNS:behind.test,DNS:{certified}"
        ));
        world.set_env("SSL_CERT_FILE", &world.root.join("net/ca.pem").display().to_string());
        world.set_env("GH_TOKEN", CANARY);
        Self(world)
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        let mocks = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/internet.py");
        let mut command = self.0.command("unshare");
        Ran::of(command.args(["-Urnm", "python3", mocks, "../net"]).arg(self.0.binary()).args(args))
    }

    /// A shell script beside the servers, in which `$0` is skillcage.
    pub fn sh(&self, script: &str) -> Ran {
        let mocks = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/internet.py");
        Ran::of(
            self.0
                .command("unshare")
                .args(["-Urnm", "python3", mocks, "../net", "bash", "-c", script])
                .arg(self.0.binary()),
        )
    }

    pub fn exec(&self, flags: &[&str], line: &str) -> Ran {
        self.run(&[&["exec", "any", "-c", line], flags].concat())
    }

    /// What has reached the servers.
    pub fn seen(&self) -> String {
        self.0.read("../net/seen")
    }
}
