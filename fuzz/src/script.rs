//! Playing a cluster's answers to a machine.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use towline_kube::follow::{BreakCause, NextStep, PageOutcome, ResumableResponse};

/// Parts an input into answers. Each starts with a byte that says how it ends.
const SEPARATOR: u8 = 0xff;

pub(crate) fn join(setting: u8, answers: &[(u8, &[u8])]) -> Vec<u8> {
    let parts: Vec<Vec<u8>> = answers.iter().map(|(end, body)| [&[*end], *body].concat()).collect();
    [vec![setting], parts.join(&SEPARATOR)].concat()
}

/// Returns the pieces for the caller, when streams arrive in chunks of this size.
pub(crate) fn play(
    machine: &mut dyn ResumableResponse,
    headers: &HeaderMap,
    script: &[u8],
    chunk: usize,
) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    for (end, body) in script.split(|byte| *byte == SEPARATOR).filter_map(<[u8]>::split_first) {
        let mut need = machine.next_step(Duration::ZERO);
        if let NextStep::OpenStream(ask) | NextStep::FetchPage(ask) = &need {
            assert!(
                ask.path.parse::<http::uri::PathAndQuery>().is_ok_and(|path| path == *ask.path),
                "{ask:?}"
            );
        }
        if matches!(need, NextStep::OpenStream(_)) {
            if end % 8 == 7 || !machine.on_opened(headers) {
                machine.on_refused(StatusCode::FORBIDDEN);
                continue;
            }
            need = NextStep::ReadStream;
        }
        match (need, end % 8) {
            (NextStep::FetchPage(_), 6) => machine.on_page(PageOutcome::TooLarge),
            (NextStep::FetchPage(_), 7) => machine.on_page(PageOutcome::Refused),
            (NextStep::FetchPage(_), _) => {
                machine.on_page(PageOutcome::Complete(headers, body.to_vec().into()))
            }
            (NextStep::ReadStream, end) => {
                for part in body.chunks(chunk) {
                    if machine.next_step(Duration::ZERO) == NextStep::ReadStream {
                        machine.on_data(part);
                        pieces.push(machine.take_output().to_vec());
                    }
                }
                let cause = [BreakCause::Ended, BreakCause::Server, BreakCause::Network]
                    .get(usize::from(end));
                if let Some(cause) =
                    cause.filter(|_| machine.next_step(Duration::ZERO) == NextStep::ReadStream)
                {
                    machine.on_break(*cause, true);
                }
            }
            _ => break,
        }
        pieces.extend([machine.take_output().to_vec(), machine.closing_bytes().to_vec()]);
    }
    pieces
}
