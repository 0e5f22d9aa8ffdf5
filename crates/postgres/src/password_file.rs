//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::Path;

use towline_runtime::files;

use crate::PostgresUrl;
use crate::url::Host;

pub(crate) fn find(
    path: &Path,
    url: &PostgresUrl,
    host: &Host,
) -> Result<Option<String>, files::Error> {
    if !path.exists() {
        return Ok(None);
    }
    let name = if host.is_socket() { "localhost" } else { &host.name };
    let wanted = [name, &host.port.to_string(), &url.database, &url.user];
    Ok(files::read_text(path)?.lines().find_map(|line| password_in(line, wanted)))
}

/// Returns the line's password if its fields match. A `*` matches anything, and a backslash escapes the
/// next character.
fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut characters = line.chars();
    let mut next_field = || {
        let mut field = String::new();
        while let Some(character) = characters.next().filter(|character| *character != ':') {
            field.extend(if character == '\\' { characters.next() } else { Some(character) });
        }
        field
    };
    wanted.iter().all(|wanted| [*wanted, "*"].contains(&&*next_field())).then(next_field)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_counts_only_if_each_field_matches() {
        for (line, expected) in [
            (r"\:\:1:5432:hub:ann:a\:b\\c", Some(r"a:b\c")),
            ("*:*:*:*:any", Some("any")),
            ("*:5433:*:*:other", None),
            ("#*:*:*:*:comment", None),
            ("", None),
        ] {
            assert_eq!(password_in(line, ["::1", "5432", "hub", "ann"]).as_deref(), expected);
        }
    }
}
