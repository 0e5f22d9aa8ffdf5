//! The five phases of a transaction, in which rules run.

use crate::keyword::{KeywordError, one_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    RequestHeaders,
    RequestBody,
    ResponseHeaders,
    ResponseBody,
    Logging,
}

impl Phase {
    pub(crate) const ALL: [Self; 5] = [
        Self::RequestHeaders,
        Self::RequestBody,
        Self::ResponseHeaders,
        Self::ResponseBody,
        Self::Logging,
    ];

    pub(crate) fn parse(text: &str) -> Result<Self, KeywordError> {
        let numbers = ["1", "2", "3", "4", "5"].into_iter().zip(Self::ALL);
        let names = [
            ("request", Self::RequestBody),
            ("response", Self::ResponseBody),
            ("logging", Self::Logging),
        ];
        one_of(text, &numbers.chain(names).collect::<Vec<_>>())
    }
}
