//! The rules for asking for a Grant, and for deciding on a request. This module does no I/O.

use http::StatusCode;
use jiff::Timestamp;
use towline_api::objects::{ApprovalPolicy, EventType};
use towline_api::v1::{
    AccessRequest, AccessReview, NewAccessRequest, NewReview, Person, RequestState,
};
use towline_api::{Period, Status};

use crate::limits;

const DEFAULT_DURATION: Period = Period::from_secs(3600);
/// How many requests of one user may be active for one Grant. Several allow an extension, or further clusters.
const ACTIVE_PER_USER: usize = 5;
const MAX_CLUSTERS: usize = 100;

/// Someone who acts on a request, with their rights over its Grant.
pub(super) struct Decider {
    pub(super) person: Person,
    pub(super) is_reviewer: bool,
    pub(super) is_administrator: bool,
}

fn checked_text(what: &str, text: &str) -> Result<String, Status> {
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    if (1..=limits::REASON_CHARS).contains(&line.chars().count()) {
        return Ok(towline_api::printable(&line, limits::REASON_CHARS));
    }
    Err(Status::bad_request(format!("{what} has 1 to {} characters", limits::REASON_CHARS)))
}

/// Adds a request to a Grant's `requests`, and returns it.
pub(super) fn open(
    policy: &ApprovalPolicy,
    requests: &mut Vec<AccessRequest>,
    by: Person,
    NewAccessRequest { grant, reason, duration, clusters, emergency }: NewAccessRequest,
    now: Timestamp,
) -> Result<AccessRequest, Status> {
    let longest = policy.max_duration;
    let duration = duration.unwrap_or(DEFAULT_DURATION.min(longest));
    if !(Period::from_secs(1)..=longest).contains(&duration) {
        return Err(Status::bad_request(format!("grant \"{grant}\" is given for 1s to {longest}")));
    }
    if clusters.len() > MAX_CLUSTERS {
        return Err(Status::bad_request(format!(
            "a request names at most {MAX_CLUSTERS} clusters"
        )));
    }
    if emergency && !policy.emergency {
        return Err(Status::forbidden(format!(
            "grant \"{grant}\" has no emergency mode; ask without it"
        )));
    }
    let reason = checked_text("a reason", &reason)?;
    let own = |state| {
        requests.iter().filter(move |it| it.state(now) == state).filter(|it| it.by.user == by.user)
    };
    if let Some(AccessRequest { id, .. }) = own(RequestState::Pending).next().filter(|_| !emergency)
    {
        return Err(Status::conflict(format!(
            "your request {id} for that grant still waits; to withdraw it, run: towline access deny {id}"
        )));
    }
    if own(RequestState::Active).count() >= ACTIVE_PER_USER {
        return Err(Status::conflict(format!(
            "you hold grant \"{grant}\" by {ACTIVE_PER_USER} requests, which is the limit"
        )));
    }
    if requests.len() >= limits::ACCESS_REQUESTS {
        let is_over = |it: &AccessRequest| {
            !matches!(it.state(now), RequestState::Pending | RequestState::Active)
        };
        let full = format!(
            "grant \"{grant}\" has {} open requests, which is the limit",
            limits::ACCESS_REQUESTS
        );
        let oldest = requests
            .iter()
            .position(is_over)
            .ok_or(Status::new(StatusCode::TOO_MANY_REQUESTS, full))?;
        requests.remove(oldest);
    }
    let request = AccessRequest {
        id: towline_pki::random(),
        grant,
        by,
        created: now,
        reason,
        duration,
        clusters,
        emergency,
        approvals: Vec::new(),
        denial: None,
        ends: emergency.then(|| duration.after(now)),
    };
    requests.push(request.clone());
    Ok(request)
}

/// Says why `decider` may not approve, or may not deny, the request now.
pub(super) fn check_review(
    request: &AccessRequest,
    decider: &Decider,
    approve: bool,
    now: Timestamp,
) -> Result<(), Status> {
    let id = request.id;
    let Decider { person, is_reviewer, is_administrator } = decider;
    let is_own = request.by.user == person.user;
    match (approve, request.state(now)) {
        (true, _) if request.by.is(person) => {
            Err(Status::forbidden("nobody approves their own request"))
        }
        _ if !is_reviewer && (approve || !is_own && !is_administrator) => Err(Status::forbidden(
            format!("{person} is not a reviewer of grant \"{}\"", request.grant),
        )),
        (true, RequestState::Pending) if request.approvals.iter().any(|it| it.by.is(person)) => {
            Err(Status::conflict(format!(
                "you have approved request {id}, and it needs another reviewer"
            )))
        }
        (_, RequestState::Pending) | (false, RequestState::Active) => Ok(()),
        (_, state) => Err(Status::conflict(format!("request {id} is already {state}"))),
    }
}

/// Adds a decision to a request, and returns the event that it amounts to.
pub(super) fn review(
    policy: &ApprovalPolicy,
    request: &mut AccessRequest,
    decider: Decider,
    NewReview { approve, comment }: NewReview,
    now: Timestamp,
) -> Result<Option<EventType>, Status> {
    check_review(request, &decider, approve, now)?;
    let comment = comment.map(|text| checked_text("a comment", &text)).transpose()?;
    let review = AccessReview { by: decider.person, time: now, comment };
    if !approve {
        request.denial = Some(review);
        request.ends = request.ends.map(|_| now);
        return Ok(Some(EventType::AccessDenied));
    }
    request.approvals.push(review);
    let is_approved = request.approvals.len() >= policy.required_approvals().into();
    request.ends = is_approved.then(|| request.duration.min(policy.max_duration).after(now));
    Ok(is_approved.then_some(EventType::AccessApproved))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const START: Timestamp = Timestamp::constant(1_000_000, 0);

    fn policy() -> ApprovalPolicy {
        let spec = json!({"reviewers": {"claims": {"groups": "leads"}}, "maxDuration": "2h", "approvals": 2});
        serde_json::from_value(spec).unwrap()
    }

    fn person(user: &str, email: &str) -> Person {
        Person {
            user: format!("towline:{user}").parse().unwrap(),
            alias: None,
            email: Some(email.to_owned()),
        }
    }

    fn ask(
        requests: &mut Vec<AccessRequest>,
        more: serde_json::Value,
    ) -> Result<AccessRequest, Status> {
        let mut wanted = json!({"grant": "prod", "reason": "an incident"});
        wanted.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        open(
            &policy(),
            requests,
            person("ann", "ann@a"),
            serde_json::from_value(wanted).unwrap(),
            START,
        )
    }

    fn decide(
        request: &mut AccessRequest,
        person: Person,
        is_reviewer: bool,
        approve: bool,
    ) -> Result<Option<EventType>, u16> {
        let decider = Decider { person, is_reviewer, is_administrator: false };
        let later = Period::from_secs(60).after(START);
        review(&policy(), request, decider, NewReview { approve, comment: None }, later)
            .map_err(|status| status.code.as_u16())
    }

    #[test]
    fn access_begins_with_the_last_of_two_other_peoples_approvals() {
        let request = &mut ask(&mut Vec::new(), json!({})).unwrap();
        assert_eq!(decide(request, person("ann", "ann@a"), true, true), Err(403));
        assert_eq!(decide(request, person("other-issuer:ann", "ANN@a"), true, true), Err(403));
        assert_eq!(decide(request, person("eve", "eve@a"), false, true), Err(403));
        assert_eq!(decide(request, person("bo", "bo@a"), true, true), Ok(None));
        assert_eq!(decide(request, person("other-issuer:bo", "bo@a"), true, true), Err(409));
        assert_eq!(request.state(START), RequestState::Pending);
        assert_eq!(
            decide(request, person("cy", "cy@a"), true, true),
            Ok(Some(EventType::AccessApproved))
        );
        let state = |seconds| request.state(Period::from_secs(seconds).after(START));
        assert_eq!([state(3659), state(3660)], [RequestState::Active, RequestState::Ended]);
    }

    #[test]
    fn a_request_that_is_over_cannot_be_approved() {
        let request = &mut ask(&mut Vec::new(), json!({})).unwrap();
        assert_eq!(request.state(AccessRequest::PENDING_TIME.after(START)), RequestState::Lapsed);
        assert_eq!(decide(request, person("eve", "eve@a"), false, false), Err(403));
        assert_eq!(
            decide(request, person("ann", "ann@a"), false, false),
            Ok(Some(EventType::AccessDenied))
        );
        assert_eq!(decide(request, person("bo", "bo@a"), true, true), Err(409));
    }

    #[test]
    fn a_request_stays_within_the_grants_terms() {
        for more in [
            json!({"duration": "3h"}),
            json!({"duration": "0"}),
            json!({"reason": " "}),
            json!({"emergency": true}),
        ] {
            assert!(ask(&mut Vec::new(), more.clone()).is_err(), "{more}");
        }
        let requests = &mut Vec::new();
        assert_eq!(ask(requests, json!({"reason": "a\n\u{1b}b"})).unwrap().reason, "a \\u{1b}b");
        assert_eq!(ask(requests, json!({})).unwrap_err().code, 409);
    }
}
