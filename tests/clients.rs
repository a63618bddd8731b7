//! Each kind of client reaches a granted host with no set-up.

use crate::harness::{CANARY, Ran};
use crate::online::{Online, WEB};

const DOWNLOAD: &[&str] = &["--allow-download", "web.test"];

/// Against the servers of `servers.cjs`.
fn with_node_servers(online: &Online, flags: &str, line: &str) -> Ran {
    online.0.write("line.sh", line);
    beside_node_servers(online, &format!("$0 exec any {flags} -c 'bash line.sh'"))
}

fn beside_node_servers(online: &Online, script: &str) -> Ran {
    let servers = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/servers.cjs");
    online.0.write("../net/own-servers", "");
    online.sh(&format!("coproc node {servers} ../net; read -r <&$COPROC; {script}; status=$?; kill $COPROC_PID; exit $status"))
}

#[test]
fn http_2_and_grpc_stream_both_ways_with_trailers() {
    let online = Online::new();
    let line = r#"for url in https://web.test http://web.test; do node -e '
const session = http2.connect(process.argv[1]);
const call = session.request({":method": "POST", ":path": "/a.B/C", te: "trailers", "content-type": "application/grpc"});
call.write("ping"); call.on("data", data => { process.stdout.write(data); if (data.includes("ping")) call.end() });
call.on("trailers", trailers => { console.log(" status", trailers["grpc-status"]); session.close() })' $url; done"#;
    with_node_servers(&online, "--allow-net web.test", line)
        .gives(&"2.0 trailers:ping status 0\n".repeat(2));
    online.0.run(&["audit"]).says("POST web.test:443/a.B/C");
    with_node_servers(
        &online,
        "--allow-net web.test",
        "curl -s --http2 -H 'Host: other.test' https://web.test",
    )
    .says("names another host");
}

/// `STRESS_MEGABYTES=1024` makes it the long run.
#[test]
fn memory_stays_flat_for_a_long_stream_over_http_2() {
    let online = Online::new();
    let peak_kib = |megabytes: u64| -> u64 {
        let line = format!(
            "curl -s --http2 -o /dev/null -w '%{{http_version}} %{{size_download}}' https://web.test/zeros/{megabytes}"
        );
        let script =
            format!("command time -o ../peak -f %M $0 exec any --allow-net web.test -c \"{line}\"");
        beside_node_servers(&online, &script).gives(&format!("2 {}", megabytes << 20));
        online.0.read("../peak").trim().parse().unwrap()
    };
    let megabytes = std::env::var("STRESS_MEGABYTES").map_or(128, |count| count.parse().unwrap());
    let (short, long) = (peak_kib(1), peak_kib(megabytes));
    println!("peak: {short} KiB for 1 MiB, {long} KiB for {megabytes} MiB");
    assert!(long < short + (24 << 10));
}

#[test]
fn a_websocket_needs_the_whole_host() {
    let online = Online::new();
    let line = r#"node -e 'https.get("https://web.test", {headers: {Connection: "Upgrade", Upgrade: "websocket"}})
.on("upgrade", (_, socket) => socket.on("data", data => { console.log(data + ""); process.exit() }).write("echo")).on("response", () => process.exit(1))'"#;
    with_node_servers(&online, "--allow-net web.test", line).gives("echo\n");
    with_node_servers(&online, "--allow-download web.test", line)
        .exits(1)
        .says("--allow-net web.test");
}

#[test]
fn java_trusts_the_proxy() {
    let online = Online::new();
    online.0.write(
        "Get.java",
        r#"class Get { public static void main(String[] a) throws Exception {
        new java.net.URL("https://web.test/").openStream().transferTo(System.out); } }"#,
    );
    let ran = online.exec(WEB, "java Get.java").gives("hello\n");
    assert!(!ran.stderr.contains("Picked up"));
}

#[test]
#[ignore = "needs the .NET SDK in $SKILLCAGE_TEST_DOTNET"]
fn dotnet_builds_a_program_that_trusts_the_proxy() {
    let mut online = Online::new();
    online.0.add_to_path(&std::env::var("SKILLCAGE_TEST_DOTNET").expect(".ci/run sets it"));
    online.0.write(
        "get.cs",
        r#"#:property PublishAot=false
        Console.Write(await new HttpClient().GetStringAsync("https://web.test/"));"#,
    );
    online.exec(WEB, "dotnet run get.cs").exits(0).says("hello\n");
    online.exec(&[], "dotnet run get.cs").fails().says("web.test");
    assert_eq!(online.seen().matches("GET web.test").count(), 1);
}

#[test]
fn a_musl_program_resolves_a_granted_name_in_both_views() {
    let mut online = Online::new();
    online.0.write("lookup.c", "#include <netdb.h>\nint main(int n, char **a) { struct addrinfo *r; return getaddrinfo(a[1], 0, 0, &r) != 0; }");
    online.0.sh("musl-gcc -static -o lookup lookup.c");
    for view in ["private", "brokered"] {
        online.0.set_env("SKILLCAGE_VIEW", view);
        online.exec(&["--allow-net", "unlisted.test"], "./lookup unlisted.test").gives("");
        online
            .exec(&[], "./lookup unlisted.test")
            .exits(1)
            .says("--allow-net unlisted.test")
            .omits("listening");
    }
}

#[test]
fn names_that_share_an_address_are_told_apart() {
    let online = Online::new();
    online.0.write("../net/hosts", "203.0.113.3 web.test other.test\n");
    let line = "curl -sf https://other.test/ http://other.test/";
    online.exec(&[WEB, &["--allow-net", "other.test"]].concat(), line).gives("hello\nhello\n");
    online.exec(WEB, line).fails().says("--allow-download other.test");
    assert_eq!(online.seen().matches("GET other.test").count(), 2);
}

#[test]
fn a_company_proxy_is_reached_over_https() {
    let mut online = Online::new();
    online.0.set_env("https_proxy", "https://other.test:3129");
    online.exec(&["--allow-net", "behind.test"], "curl -sS https://behind.test/").gives("hello\n");
    assert!(online.seen().contains("CONNECT behind.test:443"));
}

#[test]
fn npm_follows_the_users_mirror_without_its_token() {
    let online = Online::new();
    let world = &online.0;
    world.write(
        "../package/package.json",
        r#"{"name": "tool", "version": "1.0.0", "bin": "cli.js"}"#,
    );
    world.write("../package/cli.js", "#!/usr/bin/env node\nconsole.log('ran')");
    let version = r#"{"name": "tool", "version": "1.0.0", "bin": {"tool": "cli.js"}, "dist": {"tarball": "https://web.test/npm/tool.tgz"}}"#;
    world.write("../net/files/npm/tool", format!(r#"{{"name": "tool", "dist-tags": {{"latest": "1.0.0"}}, "versions": {{"1.0.0": {version}}}}}"#));
    world.write(
        "~/.npmrc",
        format!("registry=https://web.test/npm/\n//web.test/npm/:_authToken={CANARY}\n"),
    );
    world.write(".npmrc", "cafile=/etc/ssl/certs/ca-certificates.crt\n");
    world.sh("tar czf ../net/files/npm/tool.tgz -C .. package; git add .npmrc");
    online.exec(&[], "npm view tool --fetch-retries 0").fails().says("--allow-download web.test");
    online.exec(DOWNLOAD, "npx -y tool; env; npm config list").says("ran\n").omits(CANARY);
    assert!(online.seen().contains(&format!("/npm/tool.tgz Bearer {CANARY}")));
    online.exec(&["--grant", "project-write"], "npm install --offline tool").exits(0);
    assert!(world.exists("node_modules/tool/cli.js"));
}

#[test]
fn pip_and_uv_follow_the_users_mirror_without_its_password() {
    let mut online = Online::new();
    let world = &mut online.0;
    world.write("../wheel/tool.py", "print('ran')");
    world.write(
        "../wheel/tool-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: tool\nVersion: 1\n",
    );
    world.write(
        "../wheel/tool-1.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    world.write("../wheel/tool-1.dist-info/RECORD", "");
    world.write(
        "../net/files/simple/tool/index.html",
        r#"<a href="/tool-1-py3-none-any.whl">tool-1-py3-none-any.whl</a>"#,
    );
    world.write("script.py", "# /// script\n# dependencies = ['tool']\n# ///\nimport tool");
    world.write(
        "~/.config/pip/pip.conf",
        format!("[global]\nindex-url = https://me:{CANARY}@web.test/simple\n"),
    );
    world.write(
        "~/.config/uv/uv.toml",
        format!("[[index]]\nurl = \"https://me:{CANARY}@web.test/simple\"\n"),
    );
    world.sh("cd ../wheel && python3 -m zipfile -c ../net/files/tool-1-py3-none-any.whl *");
    world.add_to_path(&std::env::var("SKILLCAGE_TEST_TOOLS").expect("scripts/test sets it"));
    let pip = "/usr/bin/python3 -m venv $TMPDIR/v && $TMPDIR/v/bin/pip -q install tool && $TMPDIR/v/bin/python -m tool; env | rev";
    online.exec(DOWNLOAD, pip).says("ran\n").omits(&CANARY.chars().rev().collect::<String>());
    online.exec(DOWNLOAD, "uv run -q script.py").exits(0).prints("ran\n");
    online.exec(&[], "uv run -q --offline script.py").exits(0).prints("ran\n");
    assert!(online.seen().contains("/simple/tool/ Basic "));
}
