//! Encodes spans as OTLP's `ExportTraceServiceRequest`, in the wire format of Protocol Buffers.
//!
//! The numbers of the fields are those of `opentelemetry/proto/trace/v1/trace.proto`.

use std::time::{SystemTime, UNIX_EPOCH};

use towline_proxy::{Attribute, Span};

const SPAN_KIND_SERVER: u64 = 2;
const STATUS_CODE_ERROR: u64 = 2;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number.to_le_bytes()[0] | 0x80);
            number >>= 7;
        }
        self.0.push(number.to_le_bytes()[0]);
    }

    fn number(mut self, field: u64, number: u64) -> Self {
        self.varint(field << 3);
        self.varint(number);
        self
    }

    fn time(mut self, field: u64, time: SystemTime) -> Self {
        let nanos = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        self.varint(field << 3 | 1);
        self.0.extend(u64::try_from(nanos).unwrap_or(u64::MAX).to_le_bytes());
        self
    }

    fn bytes(mut self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        self.varint(field << 3 | 2);
        self.varint(bytes.as_ref().len() as u64);
        self.0.extend(bytes.as_ref());
        self
    }

    fn repeated(self, field: u64, all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().fold(self, |message, one| message.bytes(field, one.0))
    }
}

fn key_value(key: &str, value: &Attribute) -> Message {
    let value = match value {
        Attribute::Text(text) => Message::default().bytes(1, text),
        Attribute::Number(number) => Message::default().number(3, *number),
    };
    Message::default().bytes(1, key).bytes(2, value.0)
}

fn span(span: &Span) -> Message {
    Message::default()
        .bytes(1, span.trace_id.to_be_bytes())
        .bytes(2, span.id.to_be_bytes())
        .bytes(3, &span.trace_state)
        .bytes(4, Vec::from_iter(span.parent_id.into_iter().flat_map(u64::to_be_bytes)))
        .bytes(5, &span.name)
        .number(6, SPAN_KIND_SERVER)
        .time(7, span.start)
        .time(8, span.start + span.duration)
        .repeated(9, span.attributes.iter().map(|(key, value)| key_value(key, value)))
        .repeated(15, span.is_error.then(|| Message::default().number(3, STATUS_CODE_ERROR)))
}

pub(super) fn export_request(service_name: &str, spans: &[Span]) -> Vec<u8> {
    let service = key_value("service.name", &Attribute::Text(service_name.to_owned()));
    let resource = Message::default().bytes(1, service.0);
    let scope = Message::default().bytes(1, "towline").bytes(2, env!("CARGO_PKG_VERSION"));
    let scope_spans = Message::default().bytes(1, scope.0).repeated(2, spans.iter().map(span));
    let resource_spans = Message::default().bytes(1, resource.0).bytes(2, scope_spans.0);
    Message::default().bytes(1, resource_spans.0).0
}
