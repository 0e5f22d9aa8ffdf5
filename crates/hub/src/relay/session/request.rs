//! What an exec or an attach asks for, and what else could run a command unrecorded. This module does no I/O.

use http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;
use towline_api::request::is_watch_at;
use towline_api::{RequestInfo, Status, printable};

/// The longest command that a recording's header holds. The hub's limit on headers is the same.
const MAX_COMMAND_CHARS: usize = 64 << 10;

/// An exec or an attach.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SessionRequest {
    pub(super) namespace: String,
    pub(super) pod: String,
    pub(super) container: Option<String>,
    /// The command and its arguments. It is empty for an attach.
    pub(super) command: Vec<String>,
    pub(super) has_terminal: bool,
    pub(super) has_input: bool,
}

impl SessionRequest {
    pub(crate) fn of(target: &PathAndQuery) -> Option<Self> {
        let path = percent_decode_str(target.path()).decode_utf8_lossy();
        let info = RequestInfo::from_path(&path)?;
        if !matches!((info.group, info.resource, info.subresource), ("", "pods", "exec" | "attach"))
        {
            return None;
        }
        let values = |wanted: &'static str| {
            let pairs = form_urlencoded::parse(target.query().unwrap_or_default().as_bytes());
            pairs.filter(move |(name, _)| name == wanted).map(|(_, value)| value.into_owned())
        };
        // The API server reads only a first value that it can parse. Counting every value errs toward recording.
        let is_on =
            |name| values(name).any(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
        Some(Self {
            namespace: printable(info.namespace, 253),
            pod: printable(info.name, 253),
            container: values("container").next().map(|name| printable(&name, 253)),
            command: values("command").filter(|_| info.subresource == "exec").collect(),
            has_terminal: is_on("tty"),
            has_input: is_on("stdin"),
        })
    }

    /// Writes the command as a shell would take it.
    pub(super) fn command_line(&self) -> Option<String> {
        let quoted = |word: &String| match !word.is_empty()
            && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@+".contains(c))
        {
            true => word.clone(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
        let line = Vec::from_iter(self.command.iter().map(quoted)).join(" ");
        (!line.is_empty()).then(|| printable(&line, MAX_COMMAND_CHARS))
    }
}

/// Refuses a request through which a caller who must be recorded could reach a shell that is not.
pub(crate) fn check_recordable(
    method: &http::Method,
    target: &PathAndQuery,
    is_upgrade: bool,
) -> Result<(), Status> {
    let path = percent_decode_str(target.path()).decode_utf8_lossy();
    let segments = Vec::from_iter(path.trim_end_matches('/').split('/').skip(1));
    let info = RequestInfo::from_path(&path).unwrap_or_default();
    let refused = match info.subresource {
        // A server on the way might tidy such a path into one that is refused below.
        _ if segments.iter().any(|segment| matches!(*segment, "" | "." | "..")) => {
            "a path with //, . or .."
        }
        "proxy" => "a proxy to a node, a pod or a Service",
        _ if info.resource == "proxy" => "a proxy to a node, a pod or a Service",
        "portforward" => "a port-forward",
        _ if !is_upgrade || SessionRequest::of(target).is_some() => return Ok(()),
        "log" if info.group.is_empty() => return Ok(()),
        "" if is_watch_at(method, &path, target.query()) => return Ok(()),
        _ => "a stream of this kind",
    };
    Err(Status::forbidden(format!(
        "your grant requires that sessions are recorded, and so does not allow {refused}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "/api/v1/namespaces/a/pods/b";

    #[test]
    fn every_way_round_a_recording_is_refused() {
        for (path, is_upgrade) in [
            ("/api/v1/nodes/n/proxy/run/a/b/c?cmd=id", false),
            ("/api/v1/nodes/n:10250/%70roxy/exec/a/b/c", true),
            ("/api/v1/nodes/n%2Fproxy/run", false),
            ("/api/v1/proxy/nodes/n/run", false),
            ("/api/v1/watch/nodes/n/proxy/run", false),
            ("//api/v1/nodes/n/proxy/run", false),
            ("/version/../api/v1/nodes/n/proxy/run", false),
            ("/api/v1/namespaces/a/services/s/proxy/", false),
            (&format!("{POD}/proxy/shell"), false),
            (&format!("{POD}/portforward"), true),
            (
                "/apis/subresources.kubevirt.io/v1/namespaces/a/virtualmachineinstances/b/console",
                true,
            ),
            ("/apis/other.io/v1/namespaces/a/pods/b/exec", true),
            ("/apis/other.io/v1/watch/namespaces/a/machines/b/console", true),
            ("/tunnel", true),
        ] {
            assert!(
                check_recordable(&http::Method::GET, &path.parse().unwrap(), is_upgrade).is_err(),
                "{path}"
            );
        }
    }

    #[test]
    fn ordinary_requests_pass() {
        for (path, is_upgrade) in [
            ("/", false),
            ("/apis/", false),
            ("/api/v1/namespaces/proxy/configmaps/proxy", false),
            (&format!("{POD}/ephemeralcontainers"), false),
            (&format!("{POD}/%65xec?command=sh"), true),
            (&format!("{POD}/attach"), true),
            (&format!("{POD}/log?follow=true"), true),
            ("/api/v1/pods?watch=1", true),
        ] {
            assert_eq!(
                check_recordable(&http::Method::GET, &path.parse().unwrap(), is_upgrade),
                Ok(()),
                "{path}"
            );
        }
    }

    #[test]
    fn a_session_is_read_as_the_api_server_reads_it() {
        let path = format!(
            "{POD}/exec?command=sh&command=-c&command=echo+it%27s&tty=&stdin=false;x&st%64in=1"
        );
        let session = SessionRequest::of(&path.parse().unwrap()).unwrap();
        assert!(session.has_terminal && session.has_input);
        assert_eq!(session.command_line().unwrap(), r"sh -c 'echo it'\''s'");
    }
}
