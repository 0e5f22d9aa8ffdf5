//! Playing a cluster's answers to a machine.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use towline_kube::follow::{Cause, Machine, Need, Paged};

/// Parts an input into answers. Each starts with a byte that says how it ends.
const SEPARATOR: u8 = 0xff;

pub(crate) fn join(setting: u8, answers: &[(u8, &[u8])]) -> Vec<u8> {
    let parts: Vec<Vec<u8>> = answers.iter().map(|(end, body)| [&[*end], *body].concat()).collect();
    [vec![setting], parts.join(&SEPARATOR)].concat()
}

/// Returns the pieces for the caller, when streams arrive in chunks of this size.
pub(crate) fn play(
    machine: &mut dyn Machine,
    headers: &HeaderMap,
    script: &[u8],
    chunk: usize,
) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    for (end, body) in script.split(|byte| *byte == SEPARATOR).filter_map(<[u8]>::split_first) {
        let mut need = machine.need(Duration::ZERO);
        if let Need::Stream(ask) | Need::Page(ask) = &need {
            assert!(
                ask.path.parse::<http::uri::PathAndQuery>().is_ok_and(|path| path == *ask.path),
                "{ask:?}"
            );
        }
        if matches!(need, Need::Stream(_)) {
            if end % 8 == 7 || !machine.opened(headers) {
                machine.refused(StatusCode::FORBIDDEN);
                continue;
            }
            need = Need::More;
        }
        match (need, end % 8) {
            (Need::Page(_), 6) => machine.paged(Paged::TooLarge),
            (Need::Page(_), 7) => machine.paged(Paged::Refused),
            (Need::Page(_), _) => machine.paged(Paged::Whole(headers, body.to_vec().into())),
            (Need::More, end) => {
                for part in body.chunks(chunk) {
                    if machine.need(Duration::ZERO) == Need::More {
                        machine.received(part);
                        pieces.push(machine.take().to_vec());
                    }
                }
                let cause = [Cause::Ended, Cause::Server, Cause::Path].get(usize::from(end));
                if let Some(cause) = cause.filter(|_| machine.need(Duration::ZERO) == Need::More) {
                    machine.broke(*cause, true);
                }
            }
            _ => break,
        }
        pieces.extend([machine.take().to_vec(), machine.farewell().to_vec()]);
    }
    pieces
}
