//! What the relay does for a watch, beyond passing it on.
//!
//! Proxies such as nginx hold a response's headers until its first byte, and kubectl waits for
//! those headers whatever its `--timeout`. So a JSON watch opens with a space, which every client
//! skips. A newline would break the Python client, and a bookmark would reach its user's code.

use bytes::Bytes;
use http::{HeaderMap, header};
use towline_api::headers::{items, retain_items};

pub(crate) const FILLER: Bytes = Bytes::from_static(b" ");

fn media_type(item: &str) -> &str {
    item.split(';').next().unwrap_or(item).trim()
}

/// Asks for a form that has room for the filler: plain JSON, if the caller takes that at all.
pub(crate) fn prepare(request: &mut HeaderMap) {
    request.remove(header::ACCEPT_ENCODING);
    let takes_json =
        |item: &str| matches!(media_type(item), "application/json" | "application/*" | "*/*");
    // `as=` asks for another kind of object, such as a Table, which must not change with the format.
    let kind = |item: &str| {
        item.split(';').find_map(|part| part.trim().strip_prefix("as=")).map(str::to_owned)
    };
    let first = items(request, &header::ACCEPT).next().map(kind);
    if first.is_some()
        && first == items(request, &header::ACCEPT).find(|item| takes_json(item)).map(kind)
    {
        retain_items(request, &header::ACCEPT, takes_json);
    }
}

/// Follows a watch's bytes to know whether they stop between two events.
#[derive(Debug)]
pub(crate) enum Framing {
    Lines {
        between_events: bool,
    },
    /// Each event follows its length in four bytes.
    Lengths {
        length_bytes: u8,
        left: u32,
    },
}

impl Framing {
    pub(crate) fn of(response: &HeaderMap) -> Option<Self> {
        if response.contains_key(header::CONTENT_LENGTH)
            || response.contains_key(header::CONTENT_ENCODING)
        {
            return None;
        }
        match media_type(response.get(header::CONTENT_TYPE)?.to_str().ok()?) {
            "application/json" => Some(Self::Lines { between_events: true }),
            "application/vnd.kubernetes.protobuf" => {
                Some(Self::Lengths { length_bytes: 0, left: 0 })
            }
            _ => None,
        }
    }

    pub(crate) fn takes_filler(&self) -> bool {
        matches!(self, Self::Lines { .. })
    }

    pub(crate) fn is_between_events(&self) -> bool {
        matches!(self, Self::Lines { between_events: true } | Self::Lengths { length_bytes: 0, .. })
    }

    pub(crate) fn follow(&mut self, mut data: &[u8]) {
        match self {
            Self::Lines { between_events } => {
                *between_events = data.last().map_or(*between_events, |last| *last == b'\n')
            }
            Self::Lengths { length_bytes, left } => {
                while let [next, rest @ ..] = data {
                    if *length_bytes < 4 {
                        (*length_bytes, *left, data) =
                            (*length_bytes + 1, *left << 8 | u32::from(*next), rest);
                    } else {
                        let taken = u32::try_from(data.len()).unwrap_or(u32::MAX).min(*left);
                        (*left, data) = (*left - taken, &data[taken as usize..]);
                    }
                    if (*length_bytes, *left) == (4, 0) {
                        *length_bytes = 0;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_chosen_only_where_it_means_the_same() {
        const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
        for (sent, forwarded) in [
            ("P, application/json", "application/json"),
            ("P, */*", "*/*"),
            ("P", "P"),
            (
                "P;as=Table, application/json;as=Table, application/json",
                "application/json;as=Table, application/json",
            ),
            (
                "P;as=PartialObjectMetadata, application/json",
                "P;as=PartialObjectMetadata, application/json",
            ),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(header::ACCEPT, sent.replacen('P', PROTOBUF, 1).parse().unwrap());
            headers.insert(header::ACCEPT_ENCODING, "gzip".parse().unwrap());
            prepare(&mut headers);
            assert_eq!(headers[header::ACCEPT].to_str().unwrap().replace(PROTOBUF, "P"), forwarded);
            assert_eq!(headers.len(), 1);
        }
    }

    #[test]
    fn the_gaps_between_events_are_found_however_the_bytes_are_cut() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let is_json = random.bool();
            let (mut stream, mut gaps) = (Vec::new(), Vec::new());
            for _ in 0..5 {
                let length = random.u32(0..600);
                let event = vec![b'x'; length as usize];
                stream.extend(if is_json {
                    [&event[..], b"\n"].concat()
                } else {
                    [&length.to_be_bytes(), &event[..]].concat()
                });
                gaps.push(stream.len());
            }
            let mut framing = if is_json {
                Framing::Lines { between_events: true }
            } else {
                Framing::Lengths { length_bytes: 0, left: 0 }
            };
            let mut at = 0;
            for chunk in stream.chunks(random.usize(1..9)) {
                framing.follow(chunk);
                at += chunk.len();
                assert_eq!(framing.is_between_events(), gaps.contains(&at), "seed {seed} at {at}");
            }
        }
    }
}
