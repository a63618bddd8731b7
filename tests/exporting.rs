//! Sending the audit log over OTLP, to a collector of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::harness::{World, eventually};

#[derive(Default)]
struct Collector {
    is_down: AtomicBool,
    is_rejecting: AtomicBool,
    bodies: Mutex<Vec<String>>,
}

impl Collector {
    /// Starts one, and names it in the managed policy.
    fn of(world: &World, more: &str) -> Arc<Self> {
        let (listener, collector) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Self::default()));
        let address = listener.local_addr().unwrap();
        world.managed_policy(&format!(
            "otlp: {{endpoint: 'http://{address}', headers: {{x-team: blue}}, {more}}}"
        ));
        let own = Arc::clone(&collector);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let status = own.take(BufReader::new(&stream));
                let rejected = u8::from(own.is_rejecting.load(Ordering::SeqCst));
                let body =
                    format!(r#"{{"partialSuccess": {{"rejectedLogRecords": "{rejected}"}}}}"#);
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} Whatever\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        collector
    }

    fn take(&self, mut request: impl BufRead) -> u16 {
        let head: Vec<_> = request
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let sent: Value = serde_json::from_reader(request.take(length.unwrap())).unwrap();
        if self.is_down.load(Ordering::SeqCst)
            || !head[0].starts_with("POST /v1/logs ")
            || !head.contains(&"x-team: blue".into())
        {
            return 503;
        }
        for resource in sent["resourceLogs"].as_array().unwrap() {
            let records = resource["scopeLogs"][0]["logRecords"].as_array().unwrap();
            self.bodies.lock().unwrap().extend(
                records
                    .iter()
                    .map(|record| record["body"]["stringValue"].as_str().unwrap().to_owned()),
            );
        }
        200
    }

    /// A record may come twice.
    fn has_all_of(&self, world: &World) -> bool {
        let bodies = self.bodies.lock().unwrap();
        world
            .read("~/.local/state/skillcage/audit.jsonl")
            .lines()
            .all(|line| bodies.iter().any(|body| body == line))
    }
}

#[test]
fn records_arrive_by_themselves_and_an_outage_stops_and_loses_nothing() {
    let world = World::new();
    let collector = Collector::of(&world, "");
    world.exec("echo one").gives("one\n");
    eventually(|| collector.has_all_of(&world));

    collector.is_down.store(true, Ordering::SeqCst);
    world.exec("echo two").gives("two\n");
    world.run(&["audit", "send"]).exits(1).says("503");
    assert!(!collector.has_all_of(&world));
    assert!(
        world.run(&["doctor", "--format", "json"]).json()["unsent_records"].as_u64().unwrap() >= 2
    );

    collector.is_down.store(false, Ordering::SeqCst);
    world.run(&["audit", "send"]).exits(0);
    assert!(collector.has_all_of(&world));
    world.run(&["audit", "verify"]).exits(0);
}

#[test]
fn a_policy_can_demand_the_record_before_the_command() {
    let world = World::new();
    let collector = Collector::of(&world, "required: true");
    world.exec("echo one").gives("one\n");
    assert!(collector.bodies.lock().unwrap()[0].contains("echo one"));
    collector.is_down.store(true, Ordering::SeqCst);
    world.exec("echo two").exits(125).prints("").says("503");
    world.run(&["doctor"]).exits(1).says("FAIL  collector");
    collector.is_down.store(false, Ordering::SeqCst);
    collector.is_rejecting.store(true, Ordering::SeqCst);
    world.exec("echo three").exits(125).prints("").says("has rejected records");
}

#[test]
fn a_log_that_begins_anew_is_sent_from_its_start() {
    let world = World::new();
    let collector = Collector::of(&world, "");
    world.exec("true").exits(0);
    world.run(&["audit", "send"]).exits(0);
    collector.is_down.store(true, Ordering::SeqCst);
    world.sh("cd ~/.local/state/skillcage; rm audit.jsonl audit.head");
    for line in ["echo one", "echo two"] {
        world.exec(line).exits(0);
    }
    collector.is_down.store(false, Ordering::SeqCst);
    world.run(&["audit", "send"]).exits(0);
    assert!(collector.has_all_of(&world));
}
