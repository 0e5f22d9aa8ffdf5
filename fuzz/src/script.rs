//! Replays an API server's responses to a [`ResumableResponse`].

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use towline_kube::follow::{BreakCause, NextStep, PageOutcome, ResumableResponse};

/// The byte that splits an input into responses. Each response starts with a byte that says how it ends.
const SEPARATOR: u8 = 0xff;

pub(crate) fn join(setting: u8, answers: &[(u8, &[u8])]) -> Vec<u8> {
    let parts: Vec<Vec<u8>> = answers.iter().map(|(end, body)| [&[*end], *body].concat()).collect();
    [vec![setting], parts.join(&SEPARATOR)].concat()
}

/// Replays `script`, with streams split into chunks of `chunk` bytes. Returns the output for the caller.
pub(crate) fn replay(
    response: &mut dyn ResumableResponse,
    headers: &HeaderMap,
    script: &[u8],
    chunk: usize,
) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    for (end, body) in script.split(|byte| *byte == SEPARATOR).filter_map(<[u8]>::split_first) {
        let mut step = response.next_step(Duration::ZERO);
        if let NextStep::OpenStream(request) | NextStep::FetchPage(request) = &step {
            assert!(
                request
                    .path
                    .parse::<http::uri::PathAndQuery>()
                    .is_ok_and(|path| path == *request.path),
                "{request:?}"
            );
        }
        if matches!(step, NextStep::OpenStream(_)) {
            if end % 8 == 7 || !response.on_opened(headers) {
                response.on_refused(StatusCode::FORBIDDEN);
                continue;
            }
            step = NextStep::ReadStream;
        }
        match (step, end % 8) {
            (NextStep::FetchPage(_), 6) => response.on_page(PageOutcome::TooLarge),
            (NextStep::FetchPage(_), 7) => response.on_page(PageOutcome::Refused),
            (NextStep::FetchPage(_), _) => {
                response.on_page(PageOutcome::Complete(headers, body.to_vec().into()))
            }
            (NextStep::ReadStream, end) => {
                for part in body.chunks(chunk) {
                    if response.next_step(Duration::ZERO) == NextStep::ReadStream {
                        response.on_data(part);
                        pieces.push(response.take_output().to_vec());
                    }
                }
                let cause = [BreakCause::Ended, BreakCause::Server, BreakCause::Network]
                    .get(usize::from(end));
                if let Some(cause) =
                    cause.filter(|_| response.next_step(Duration::ZERO) == NextStep::ReadStream)
                {
                    response.on_break(*cause, true);
                }
            }
            _ => break,
        }
        pieces.extend([response.take_output().to_vec(), response.closing_bytes().to_vec()]);
    }
    pieces
}
