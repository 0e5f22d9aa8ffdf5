//! Writes patterns as the words of a setting, which white space separates.

/// Returns a pattern that means the same, and has no white space.
pub(crate) fn as_word(pattern: &str) -> String {
    let mut word = String::new();
    let mut rest = pattern.chars();
    while let Some(first) = rest.next() {
        let escaped = if first == '\\' { rest.next() } else { None };
        match escaped.unwrap_or(first) {
            space if space.is_ascii_whitespace() => word += &format!(r"\x{:02x}", u32::from(space)),
            _ => word.extend([first].into_iter().chain(escaped)),
        }
    }
    word
}

/// Converts the keys of an nginx `map`, which commas separate. `~` begins a pattern, `~*` one that ignores
/// case, and any other key is a whole value, whose case is ignored.
pub(super) fn map_patterns(text: &str) -> String {
    let pattern = |key: &str| match key.trim_matches(['"', '\'']) {
        key if key.starts_with("~*") => as_word(&format!("(?i){}", &key[2..])),
        key if key.starts_with('~') => as_word(&key[1..]),
        key => as_word(&format!("(?i)^{}$", regex::escape(key))),
    };
    let keys = text.split(',').map(str::trim).filter(|key| !key.is_empty());
    Vec::from_iter(keys.map(pattern)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_of_a_map_become_words() {
        let words = map_patterns(r#"~*bot, "~Bad\ Old Spider",curl/8.0,"#);
        assert_eq!(words, r"(?i)bot Bad\x20Old\x20Spider (?i)^curl/8\.0$");
    }
}
