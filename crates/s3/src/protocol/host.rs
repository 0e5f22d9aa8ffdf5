//! Finds the bucket that a request is for, in its host name or in its path.

use http::header::HOST;
use http::request::Parts;
use s3s::S3Result;
use s3s::host::{S3Host, VirtualHost};
use s3s::validation::NameValidation;

use crate::names::is_bucket_name;

/// The domains under which `BUCKET.DOMAIN` names a bucket. With any other host, the path does.
#[derive(Clone)]
pub(super) struct Domains(Vec<String>);

impl Domains {
    pub(super) fn new(mut domains: Vec<String>) -> Self {
        // If one domain lies within another, the longer must be tried first.
        domains.sort_by_key(|domain| std::cmp::Reverse(domain.len()));
        Self(domains)
    }

    fn bucket_in(&self, host: &str) -> Option<String> {
        let name = host.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        let before = |domain: &String| {
            name.strip_suffix(domain.as_str()).filter(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        self.0.iter().find_map(before)?.strip_suffix('.').map(str::to_owned)
    }

    /// Returns the bucket of a request, and the rest of its path without the leading slash.
    pub(super) fn split<'a>(&self, request: &'a Parts) -> (String, &'a str) {
        let path = request.uri.path().strip_prefix('/').unwrap_or_default();
        let host = request.headers.get(HOST).and_then(|host| host.to_str().ok());
        host.and_then(|host| self.bucket_in(host)).map(|bucket| (bucket, path)).unwrap_or_else(
            || {
                let (bucket, rest) = path.split_once('/').unwrap_or((path, ""));
                (bucket.to_owned(), rest)
            },
        )
    }
}

impl S3Host for Domains {
    fn parse_host_header<'a>(&'a self, host: &'a str) -> S3Result<VirtualHost<'a>> {
        Ok(self.bucket_in(host).into_iter().fold(VirtualHost::new(host), VirtualHost::with_bucket))
    }
}

pub(super) struct BucketNames;

impl NameValidation for BucketNames {
    fn validate_bucket_name(&self, name: &str) -> bool {
        is_bucket_name(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_under_a_domain_is_a_bucket() {
        let domains = Domains::new(vec!["example.com".into(), "s3.example.com".into()]);
        for (host, expected) in [
            ("s3.example.com:9000", None),
            ("My.Logs.S3.example.com.:9000", Some("my.logs")),
            ("logs.example.com", Some("logs")),
            ("notexample.com", None),
            ("[::1]:9000", None),
        ] {
            assert_eq!(domains.bucket_in(host).as_deref(), expected, "{host}");
        }
    }
}
