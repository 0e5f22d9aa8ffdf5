//! Reading and writing towline's own YAML files. They hold secrets, so an error never quotes them.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Why a text is not the document that was expected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum YamlError {
    /// The parser rejected the text. Its message has been passed through [`without_secrets`].
    #[error("{0}")]
    Invalid(String),
    /// The text holds several documents.
    #[error("it holds more than one YAML document")]
    SeveralDocuments,
    /// The text holds no document.
    #[error("it is empty")]
    Empty,
}

/// Reads the only document in `text`. Empty documents around it are skipped.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    let options = serde_saphyr::options! { with_snippet: false };
    let mut documents: Vec<T> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| YamlError::Invalid(without_secrets(&error.to_string())))?;
    match (documents.pop(), documents.len()) {
        (Some(only), 0) => Ok(only),
        (Some(_), _) => Err(YamlError::SeveralDocuments),
        (None, _) => Err(YamlError::Empty),
    }
}

/// Serialises `value` as YAML. It panics if YAML cannot represent the value.
pub fn write(value: &impl Serialize) -> String {
    serde_saphyr::to_string(value).expect("these types have only string keys")
}

/// Serialises `value` with every string quoted. kubectl reads YAML 1.1, where a bare `no` or `1_0` is not a
/// string.
pub fn write_for_kubectl(value: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { quote_all: true };
    serde_saphyr::to_string_with_options(value, options).expect("these types have only string keys")
}

/// Redacts the long, random-looking words of a parser's message. A parser repeats what it did not expect,
/// such as a token that lost its key.
pub fn without_secrets(message: &str) -> String {
    let is_secret_byte = |c: char| c.is_ascii_alphanumeric() || "_-+/=.".contains(c);
    let hide = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_secret_byte(c));
        let looks_random = word.len() >= 32
            && word.contains(|c: char| c.is_ascii_digit())
            && !word.starts_with('/');
        if looks_random { format!("…{}", &piece[word.len()..]) } else { piece.to_owned() }
    };
    message.split_inclusive(|c| !is_secret_byte(c)).map(hide).collect()
}

#[cfg(test)]
mod tests {
    use towline_api::HubConfig;

    use super::*;

    fn token() -> String {
        format!("tl1_0101010101010101_{}", "ab".repeat(32))
    }

    #[test]
    fn empty_documents_are_passed_over() {
        let config: HubConfig =
            read(&format!("---\n---\nurl: https://hub\ntoken: {}\n---\n", token())).unwrap();
        assert_eq!(config.url.to_string(), "https://hub");
        assert_eq!(read::<HubConfig>("# nothing\n").unwrap_err().to_string(), "it is empty");
    }

    #[test]
    fn an_error_has_the_line_and_not_the_token() {
        for broken in [
            "uurl: x\ntoken: TOKEN\n",
            "url: https://hub\nTOKEN: 1\n",
            "token: TOKEN\n  url: [\n",
            "url: TOKEN\n",
        ] {
            let error =
                read::<HubConfig>(&broken.replace("TOKEN", &token())).unwrap_err().to_string();
            assert!(error.contains("line") && !error.contains("abab"), "{error}");
        }
    }
}
