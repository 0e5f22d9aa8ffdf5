//! Keeping a cluster's redirects inside its own paths. Clients send their token after a redirect.

use towline_api::request::is_dot_segment;

/// Rewrites a `Location` that `cluster` sent for `request_path` to a path on the hub. Returns `None` if the
/// location leaves that cluster's paths.
pub(crate) fn confine(cluster: &str, request_path: &str, location: &str) -> Option<String> {
    let (path, query) = location.split_at(location.find(['?', '#']).unwrap_or(location.len()));
    let has_scheme = path.split('/').next().is_some_and(|first| first.contains(':'));
    // Browsers read a backslash as a slash, and drop tabs and spaces.
    let misleads = !path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if has_scheme || path.starts_with("//") || misleads {
        return None;
    }
    let joined = match path.bytes().next() {
        None => request_path.to_owned(),
        Some(b'/') => path.to_owned(),
        Some(_) => format!("{}/{path}", request_path.rsplit_once('/')?.0),
    };
    let mut kept = Vec::new();
    for segment in joined.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()?),
            disguised if is_dot_segment(disguised) => return None,
            name => kept.push(name),
        }
    }
    if joined.ends_with("/.") || joined.ends_with("/..") {
        kept.push("");
    }
    Some(format!("/clusters/{cluster}/{}{query}", kept.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_inside_the_cluster_gains_its_prefix() {
        for (location, expected) in [
            ("/api/v1/", "/clusters/a/api/v1/"),
            ("/clusters/b/api", "/clusters/a/clusters/b/api"),
            ("/towline/v1/tokens", "/clusters/a/towline/v1/tokens"),
            ("z?next=/../..", "/clusters/a/x/z?next=/../.."),
            ("../z", "/clusters/a/z"),
            ("./", "/clusters/a/x/"),
            ("..", "/clusters/a/"),
            ("?page=2", "/clusters/a/x/y?page=2"),
        ] {
            assert_eq!(confine("a", "/x/y", location).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_redirect_that_leaves_is_refused() {
        for location in [
            "https://hub/clusters/b",
            "//host/",
            "/\\host",
            "/../b/api",
            "../../b",
            "/%2e%2e/b",
            "/x/..%2f..",
            "/.\t./b",
            "data:,",
        ] {
            assert_eq!(confine("a", "/x/y", location), None, "{location:?}");
        }
    }

    #[test]
    fn no_redirect_that_passes_can_climb() {
        let pieces = ["/", "/", ".", "..", "%2e", "%2E", "%2f", "\\", "x", ":", "?", "#", " "];
        let mut random = fastrand::Rng::with_seed(1);
        let mut passed = 0;
        for _ in 0..20_000 {
            let location: String =
                (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Some(confined) = confine("a", "/x/y", &location) {
                let path = confined
                    .split(['?', '#'])
                    .next()
                    .unwrap()
                    .to_lowercase()
                    .replace("%2e", ".")
                    .replace("%2f", "/");
                assert!(
                    path.starts_with("/clusters/a/") && !path.split('/').any(|s| s == ".."),
                    "{location:?}"
                );
                passed += 1;
            }
        }
        assert!(passed > 2000);
    }
}
