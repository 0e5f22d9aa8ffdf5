//! Reads the verb and the resource of a Kubernetes request, as RBAC sees them.

use http::Method;

/// The parts of a path to a Kubernetes object or collection. A part that the path lacks is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RequestInfo<'a> {
    /// The API group, which is empty for the core group.
    pub group: &'a str,
    /// The namespace. For a Namespace object, it is the object's own name.
    pub namespace: &'a str,
    /// The resource in the plural, such as `pods`.
    pub resource: &'a str,
    /// The object's name, which is empty for a collection.
    pub name: &'a str,
    /// The subresource, such as `exec`.
    pub subresource: &'a str,
    /// The path up to the subresource. What follows belongs to an application behind `proxy`.
    pub path: &'a str,
}

impl<'a> RequestInfo<'a> {
    /// Splits a path into its parts. Returns `None` for a path that is not a resource, such as `/version`.
    pub fn from_path(path: &'a str) -> Option<Self> {
        let mut rest = path.trim_matches('/');
        let mut next = || {
            let (segment, tail) = rest.split_once('/').unwrap_or((rest, ""));
            rest = tail;
            segment
        };
        let group = match next() {
            "api" => "",
            "apis" => next(),
            _ => return None,
        };
        let _version = next();
        let resource = Some(next()).filter(|first| *first != "watch").unwrap_or_else(&mut next);
        let mut info =
            Self { group, resource, name: next(), subresource: next(), ..Self::default() };
        if resource == "namespaces" {
            info.namespace = info.name;
            if !matches!(info.subresource, "" | "status" | "finalize") {
                info.resource = info.subresource;
                info.name = next();
                info.subresource = next();
            }
        }
        let whole = path.trim_end_matches('/');
        info.path = whole[..whole.len() - rest.len()].trim_end_matches('/');
        (!resource.is_empty()).then_some(info)
    }

    /// Returns the request's RBAC verb. For a path that is not a resource, the verb is the method in lower
    /// case.
    pub fn verb(info: Option<&Self>, method: &Method, is_watch: bool) -> &'static str {
        let is_one = info.is_some_and(|info| !info.name.is_empty());
        match (method.as_str(), info) {
            _ if is_watch => "watch",
            // Over a WebSocket, these subresources are requested with a GET, which has the same effect as a
            // POST.
            (
                "GET",
                Some(RequestInfo {
                    resource: "pods",
                    subresource: "exec" | "attach" | "portforward",
                    ..
                }),
            ) => "create",
            ("GET" | "HEAD", Some(_)) if !is_one => "list",
            ("GET", _) | ("HEAD", Some(_)) => "get",
            ("POST", Some(_)) => "create",
            ("PUT", Some(_)) => "update",
            ("DELETE", Some(_)) if !is_one => "deletecollection",
            ("DELETE", _) => "delete",
            ("PATCH", _) => "patch",
            ("POST", _) => "post",
            ("PUT", _) => "put",
            ("HEAD", _) => "head",
            ("OPTIONS", _) => "options",
            _ => "other",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_as_the_api_server_reads_it() {
        for (request, expected) in [
            ("GET /api/v1/pods", "list ||pods||"),
            ("GET /api/v1/namespaces", "list ||namespaces||"),
            ("DELETE /api/v1/namespaces/shop", "delete |shop|namespaces|shop|"),
            ("PUT /api/v1/namespaces/shop/finalize", "update |shop|namespaces|shop|finalize"),
            ("DELETE /api/v1/namespaces/shop/pods/", "deletecollection |shop|pods||"),
            ("POST /api/v1/namespaces/shop/pods/web/exec", "create |shop|pods|web|exec"),
            (
                "PATCH /apis/apps/v1/namespaces/shop/deployments/web",
                "patch apps|shop|deployments|web|",
            ),
            ("GET /api/v1/namespaces/shop/pods/web/exec", "create |shop|pods|web|exec"),
            ("GET /api/v1/watch/nodes/a", "get ||nodes|a|"),
            ("GET /apis/apps/v1", "get "),
            ("POST /version", "post "),
            ("BREW /", "other "),
        ] {
            let (method, path) = request.split_once(' ').unwrap();
            let info = RequestInfo::from_path(path);
            let verb = RequestInfo::verb(info.as_ref(), &method.parse().unwrap(), false);
            let parts =
                info.map(|a| [a.group, a.namespace, a.resource, a.name, a.subresource].join("|"));
            assert_eq!(format!("{verb} {}", parts.unwrap_or_default()), expected);
        }
    }

    #[test]
    fn what_follows_a_subresource_is_cut_off() {
        let kept = |path| RequestInfo::from_path(path).unwrap().path;
        assert_eq!(
            kept("/api/v1/namespaces/a/pods/b/proxy/reset/secret/"),
            "/api/v1/namespaces/a/pods/b/proxy"
        );
        assert_eq!(kept("/api/v1/nodes/a/proxy/logs"), "/api/v1/nodes/a/proxy");
        assert_eq!(kept("/api/v1/pods"), "/api/v1/pods");
    }
}
