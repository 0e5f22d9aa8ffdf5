//! The OTLP receiver of the OpenTelemetry Collector, on loopback.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use crate::go_module::GoModule;
use crate::{Process, command, free_port, listening, scratch};

/// A running receiver, which keeps what it has accepted.
pub struct Collector {
    /// The port of OTLP over gRPC.
    pub grpc: u16,
    /// The port of OTLP over HTTP.
    pub http: u16,
    process: Process,
    _dir: TempDir,
}

impl Collector {
    /// The Go module of the program.
    pub const MODULE: GoModule = GoModule {
        folder: concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/collector"),
        sources: [
            include_str!("../../conformance/collector/go.mod"),
            include_str!("../../conformance/collector/main.go"),
        ],
    };

    /// Returns the path of the program, which is built if it is missing.
    pub fn program() -> Result<PathBuf> {
        Self::MODULE.built("collector", "build", ".")
    }

    /// Starts a receiver on two free ports.
    pub fn start() -> Result<Self> {
        Self::start_on(free_port()?)
    }

    /// Starts a receiver that takes OTLP over HTTP at this port.
    pub fn start_on(http: u16) -> Result<Self> {
        let dir = scratch("collector")?;
        let grpc = free_port()?;
        let mut collector = command(Self::program()?);
        collector.args([grpc, http].map(|port| format!("127.0.0.1:{port}")));
        let mut process = Process::start(&mut collector, &dir.path().join("log"))?;
        [grpc, http].into_iter().try_for_each(|port| listening(&mut process, "127.0.0.1", port))?;
        Ok(Self { grpc, http, process, _dir: dir })
    }

    /// Returns each log record so far, in OTLP's JSON.
    pub fn log_records(&self) -> Vec<Value> {
        let records = |batch: Value| {
            batch["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().cloned()
        };
        self.process.log().lines().flat_map(str::parse).filter_map(records).flatten().collect()
    }

    /// Returns each span so far in OTLP's JSON, with its resource's attributes added to its own, as a map.
    pub fn spans(&self) -> Vec<Value> {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let mut spans = Vec::new();
        for batch in self.process.log().lines().flat_map(str::parse::<Value>) {
            let resource = &batch["resourceSpans"][0];
            for mut span in items(&resource["scopeSpans"][0]["spans"]) {
                let pairs =
                    [items(&span["attributes"]), items(&resource["resource"]["attributes"])]
                        .concat();
                let pair = |pair: &Value| {
                    Some((
                        pair["key"].as_str()?.to_owned(),
                        pair["value"].as_object()?.values().next()?.clone(),
                    ))
                };
                span["attributes"] = Value::Object(pairs.iter().filter_map(pair).collect());
                spans.push(span);
            }
        }
        spans
    }
}
