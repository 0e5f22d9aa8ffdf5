//! A bucket's lifecycle rules, and when they expire a version or an upload.

use std::collections::HashSet;

use s3s::dto::{BucketLifecycleConfiguration, LifecycleRule, LifecycleRuleAndOperator};
use s3s::{S3Error, S3Result, s3_error};

use crate::names::Time;
use crate::records::{Bucket, Version};
use crate::{limits, xml};

const DAY_MICROS: u64 = 86_400_000_000;

/// The enabled rules of a bucket.
#[derive(Default)]
pub(crate) struct Rules(Vec<Rule>);

struct Rule {
    id: String,
    prefix: String,
    tags: Vec<(String, String)>,
    larger_than: Option<i64>,
    smaller_than: Option<i64>,
    days: Option<u32>,
    date: Option<Time>,
    removes_lone_markers: bool,
    noncurrent_days: Option<u32>,
    /// How many of the newest noncurrent versions stay, whatever their age.
    noncurrent_kept: u32,
    upload_days: Option<u32>,
}

/// Returns the first midnight, in UTC, at which `start` is at least `days` old.
fn after_days(start: Time, days: u32) -> Time {
    let end = start.plus(limits::DAY * days);
    Time(end.0.checked_next_multiple_of(DAY_MICROS).unwrap_or(u64::MAX))
}

fn malformed(id: &str, problem: &str) -> S3Error {
    s3_error!(MalformedXML, "The rule \"{id}\" {problem}.")
}

fn invalid(id: &str, problem: &str) -> S3Error {
    s3_error!(InvalidArgument, "The rule \"{id}\" {problem}.")
}

impl Rule {
    fn filter(id: &str, given: &LifecycleRule) -> S3Result<LifecycleRuleAndOperator> {
        let Some(filter) = given.filter.clone() else {
            return Ok(LifecycleRuleAndOperator {
                prefix: given.prefix.clone(),
                ..Default::default()
            });
        };
        let is_prefix =
            |prefix: &Option<String>| prefix.as_ref().is_some_and(|text| !text.is_empty());
        let sizes = filter.object_size_greater_than.or(filter.object_size_less_than);
        let has_own = is_prefix(&filter.prefix) || filter.tag.is_some() || sizes.is_some();
        if is_prefix(&given.prefix) || has_own && filter.and.is_some() {
            return Err(malformed(id, "has several filters; put them all in one And"));
        }
        Ok(filter.and.unwrap_or(LifecycleRuleAndOperator {
            prefix: filter.prefix,
            tags: filter.tag.map(|tag| vec![tag]),
            object_size_greater_than: filter.object_size_greater_than,
            object_size_less_than: filter.object_size_less_than,
        }))
    }

    fn new(given: &LifecycleRule) -> S3Result<Self> {
        let id = given.id.as_deref().unwrap_or_default();
        if given.transitions.is_some() || given.noncurrent_version_transitions.is_some() {
            return Err(s3_error!(
                NotImplemented,
                "The rule \"{id}\" has a transition, and only expiry is supported."
            ));
        }
        let positive = |number: Option<i32>| {
            let checked =
                number.map(|number| u32::try_from(number).ok().filter(|number| *number > 0));
            checked
                .map(|number| number.ok_or_else(|| invalid(id, "has a number below 1")))
                .transpose()
        };
        let filter = Self::filter(id, given)?;
        let expiration = given.expiration.clone().unwrap_or_default();
        let noncurrent = given.noncurrent_version_expiration.clone().unwrap_or_default();
        let abort = given.abort_incomplete_multipart_upload.clone().unwrap_or_default();
        let tags = filter.tags.into_iter().flatten();
        let rule = Self {
            id: id.to_owned(),
            prefix: filter.prefix.unwrap_or_default(),
            tags: tags
                .map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default()))
                .collect(),
            larger_than: filter.object_size_greater_than,
            smaller_than: filter.object_size_less_than,
            days: positive(expiration.days)?,
            date: expiration.date.as_ref().map(Time::from),
            removes_lone_markers: expiration.expired_object_delete_marker == Some(true),
            noncurrent_days: positive(noncurrent.noncurrent_days)?,
            noncurrent_kept: positive(noncurrent.newer_noncurrent_versions)?.unwrap_or(0),
            upload_days: positive(abort.days_after_initiation)?,
        };
        let has_action =
            given.expiration.is_some() || rule.noncurrent_days.or(rule.upload_days).is_some();
        match rule.date {
            _ if !has_action => Err(invalid(id, "has no action")),
            _ if rule.noncurrent_kept > 0 && rule.noncurrent_days.is_none() => {
                Err(malformed(id, "has NewerNoncurrentVersions without NoncurrentDays"))
            }
            _ if rule.upload_days.is_some() && !rule.tags.is_empty() => {
                Err(invalid(id, "aborts uploads, and so cannot filter by tags"))
            }
            Some(_) if rule.days.is_some() => Err(malformed(id, "has both Days and Date")),
            Some(date) if date.0 % DAY_MICROS != 0 => {
                Err(invalid(id, "has a date that is not at midnight UTC"))
            }
            _ => Ok(rule),
        }
    }

    fn covers(&self, key: &str, version: &Version) -> bool {
        let size = i64::try_from(version.size()).unwrap_or(i64::MAX);
        key.starts_with(&self.prefix)
            && self
                .tags
                .iter()
                .all(|(name, value)| version.attributes.tags.get(name) == Some(value))
            && self.larger_than.is_none_or(|limit| size > limit)
            && self.smaller_than.is_none_or(|limit| size < limit)
    }

    fn expiry(&self, version: &Version) -> Option<Time> {
        self.date.or(self.days.map(|days| after_days(version.time, days)))
    }
}

impl Rules {
    pub(crate) fn new(configuration: &BucketLifecycleConfiguration) -> S3Result<Self> {
        if !(1..=limits::LIFECYCLE_RULES).contains(&configuration.rules.len()) {
            return Err(s3_error!(
                MalformedXML,
                "A configuration has 1 to {} rules.",
                limits::LIFECYCLE_RULES
            ));
        }
        let mut ids = HashSet::new();
        let mut enabled = Vec::new();
        for given in &configuration.rules {
            let rule = Rule::new(given)?;
            if rule.id.len() > 255 || !ids.insert(rule.id.clone()) {
                return Err(invalid(&rule.id, "needs an id of its own, of up to 255 bytes"));
            }
            match given.status.as_str() {
                "Enabled" => enabled.push(rule),
                "Disabled" => {}
                _ => return Err(malformed(&rule.id, "must have the status Enabled or Disabled")),
            }
        }
        Ok(Self(enabled))
    }

    pub(crate) fn of(bucket: &Bucket) -> S3Result<Self> {
        bucket.lifecycle.as_deref().map_or(Ok(Self::default()), |text| Self::new(&xml::read(text)?))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn covering<'a>(&'a self, key: &str, version: &Version) -> impl Iterator<Item = &'a Rule> {
        self.0.iter().filter(move |rule| rule.covers(key, version))
    }

    /// Returns when a current version expires, and by which rule.
    pub(crate) fn expiry(&self, key: &str, version: &Version) -> Option<(Time, &str)> {
        self.covering(key, version)
            .filter_map(|rule| Some((rule.expiry(version)?, &*rule.id)))
            .min()
    }

    /// Returns whether a delete marker is to be removed, if it is its object's only version.
    pub(crate) fn removes_lone_marker(&self, key: &str, marker: &Version, now: Time) -> bool {
        let is_due = |rule: &Rule| {
            rule.removes_lone_markers || rule.expiry(marker).is_some_and(|due| due <= now)
        };
        self.covering(key, marker).any(is_due)
    }

    /// Returns whether a version has expired that became noncurrent at `since`, and has `newer` noncurrent
    /// versions above it.
    pub(crate) fn expires_noncurrent(
        &self,
        key: &str,
        version: &Version,
        since: Time,
        newer: u32,
        now: Time,
    ) -> bool {
        self.covering(key, version).any(|rule| {
            newer >= rule.noncurrent_kept
                && rule.noncurrent_days.is_some_and(|days| after_days(since, days) <= now)
        })
    }

    /// Returns when an upload that began at `start` is aborted. The service's own limit always applies.
    pub(crate) fn abort_time(&self, key: &str, start: Time) -> Time {
        let rules = self.0.iter().filter(|rule| key.starts_with(&rule.prefix));
        let times = rules.filter_map(|rule| Some(after_days(start, rule.upload_days?)));
        times.fold(start.plus(limits::UPLOAD_AGE), Time::min)
    }
}
