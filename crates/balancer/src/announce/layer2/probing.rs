//! Making sure that an address is free. Before a speaker takes an address that no speaker has claimed, it asks
//! whether some host answers for it, and waits for as long as one does.
//!
//! A program on the speaker's own node does not hear the question. So when towline replaces another balancer,
//! the speaker on the node that has an address takes it, the address stays there, and no connection breaks.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const FIRST_INTERVAL: Duration = Duration::from_millis(100);
/// The interval between questions once a host has answered.
const LATER_INTERVAL: Duration = Duration::from_millis(500);
/// After this many questions with no answer, nobody has the address.
const MAX_UNANSWERED: u8 = 3;
/// How long a speaker leaves the asking to another that has begun, so that not every node broadcasts.
const DEFERRAL: Duration = Duration::from_secs(1);
/// By this time, a speaker on the answering host would have claimed the address.
const REPORT_DELAY: Duration = Duration::from_secs(5);

struct Probe {
    began: Instant,
    next_question: Instant,
    unanswered: u8,
    is_answered: bool,
    is_reported: bool,
}

#[derive(Default)]
pub(super) struct Probes(BTreeMap<IpAddr, Probe>);

impl Probes {
    /// Begins to ask for `address` at the time `began`.
    pub(super) fn begin(&mut self, address: IpAddr, began: Instant) {
        self.0.insert(
            address,
            Probe {
                began,
                next_question: began,
                unanswered: 0,
                is_answered: false,
                is_reported: false,
            },
        );
    }

    pub(super) fn end(&mut self, address: IpAddr) {
        self.0.remove(&address);
    }

    /// Returns whether another host may have `address`.
    pub(super) fn is_open(&self, address: IpAddr) -> bool {
        self.0.contains_key(&address)
    }

    /// Notes that another host asks for `address`.
    pub(super) fn note_question(&mut self, address: IpAddr) {
        if let Some(probe) =
            self.0.get_mut(&address).filter(|one| one.unanswered == 0 && !one.is_answered)
        {
            probe.next_question = probe.began + DEFERRAL;
        }
    }

    /// Notes that another host has answered for `address`, and returns whether to report that.
    pub(super) fn note_answer(&mut self, address: IpAddr, now: Instant) -> bool {
        self.0.get_mut(&address).is_some_and(|probe| {
            probe.unanswered = 0;
            probe.is_answered = true;
            now >= probe.began + REPORT_DELAY && !std::mem::replace(&mut probe.is_reported, true)
        })
    }

    /// Returns up to `limit` addresses to ask for now.
    pub(super) fn questions(&mut self, now: Instant, limit: usize) -> Vec<IpAddr> {
        let is_due = |probe: &Probe| now >= probe.next_question;
        self.0.retain(|_, probe| !(is_due(probe) && probe.unanswered >= MAX_UNANSWERED));
        let mut due: Vec<_> = self.0.iter_mut().filter(|(_, probe)| is_due(probe)).collect();
        due.sort_by_key(|(_, probe)| probe.next_question);
        let ask = |(address, probe): (&IpAddr, &mut Probe)| {
            probe.next_question =
                now + if probe.is_answered { LATER_INTERVAL } else { FIRST_INTERVAL };
            probe.unanswered += 1;
            *address
        };
        due.into_iter().take(limit).map(ask).collect()
    }
}
