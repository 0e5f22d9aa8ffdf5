//! Writes small databases in MaxMind's format, as its specification describes it.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

const METADATA_MARKER: &[u8] = b"\xab\xcd\xefMaxMind.com";
/// The zero bytes between the search tree and the data.
const SEPARATOR_BYTES: usize = 16;

#[derive(Clone, Copy)]
enum Branch {
    Empty,
    Node(usize),
    Data(usize),
}

/// Appends the value of the field `key`, on which the width of a number depends.
fn encode(key: &str, value: &Value, to: &mut Vec<u8>) -> Result<()> {
    let mut head = |kind: u8, size: usize| {
        let size = u8::try_from(size).ok().filter(|size| *size < 29).context("it is too long")?;
        to.extend(if kind < 8 { vec![kind << 5 | size] } else { vec![size, kind - 7] });
        anyhow::Ok(())
    };
    match value {
        Value::String(text) => {
            head(2, text.len())?;
            to.extend(text.as_bytes());
        }
        Value::Number(number) => {
            let (kind, bytes) = match key {
                "build_epoch" => (9, 8),
                "node_count" | "autonomous_system_number" => (6, 4),
                _ => (5, 2),
            };
            head(kind, bytes)?;
            to.extend(&number.as_u64().context("it is not unsigned")?.to_be_bytes()[8 - bytes..]);
        }
        Value::Object(fields) => {
            head(7, fields.len())?;
            for (key, value) in fields {
                encode("", &json!(key), to)?;
                encode(key, value, to)?;
            }
        }
        Value::Array(items) => {
            head(11, items.len())?;
            items.iter().try_for_each(|item| encode("", item, to))?;
        }
        other => bail!("{other} is not supported"),
    }
    Ok(())
}

/// Returns a database that has one record for each of these IPv4 addresses.
pub fn mmdb(records: &[(&str, Value)]) -> Result<Vec<u8>> {
    let mut nodes = vec![[Branch::Empty; 2]];
    let mut data = Vec::new();
    for (address, record) in records {
        let bits = address.parse::<Ipv4Addr>()?.to_bits();
        let side = |depth: u32| usize::from(bits >> (31 - depth) & 1 == 1);
        let mut node = 0;
        for depth in 0..31 {
            if let Branch::Node(next) = nodes[node][side(depth)] {
                node = next;
            } else {
                nodes[node][side(depth)] = Branch::Node(nodes.len());
                node = nodes.len();
                nodes.push([Branch::Empty; 2]);
            }
        }
        nodes[node][side(31)] = Branch::Data(data.len());
        encode("", record, &mut data)?;
    }
    let mut file = Vec::new();
    for branch in nodes.iter().flatten() {
        let pointer = match *branch {
            Branch::Empty => nodes.len(),
            Branch::Node(next) => next,
            Branch::Data(offset) => nodes.len() + SEPARATOR_BYTES + offset,
        };
        file.extend(u32::try_from(pointer)?.to_be_bytes());
    }
    file.extend([&[0; SEPARATOR_BYTES], &data[..], METADATA_MARKER].concat());
    let metadata = json!({
        "binary_format_major_version": 2, "binary_format_minor_version": 0, "build_epoch": 1, "database_type": "Test",
        "description": {"en": "Test"}, "ip_version": 4, "languages": ["en"], "node_count": nodes.len(), "record_size": 32,
    });
    encode("", &metadata, &mut file).map(|()| file)
}
