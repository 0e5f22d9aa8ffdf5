//! Keeping the values of Kubernetes objects out of the compressor.
//!
//! A compressed size shows whether two parts of a stream are alike, so someone who chooses one part and watches
//! the line could guess the other. A password can be in any `env`, argument or custom field. So only the outline of
//! a JSON text is compressed: its punctuation, its field names, and harmless values such as names and labels.

/// Stands in the outline for each value, and ends each value. JSON never contains it.
const GAP: u8 = 0;

/// What a field's name says about its value. docs/design/security.md lists the names for users.
#[derive(Clone, Copy, Default, PartialEq)]
enum Field {
    /// A string, or a list of strings, that is part of the outline.
    Public,
    /// A map whose strings are all part of the outline.
    Labels,
    /// Users choose the names of the fields below this one, so those names say nothing.
    FreeForm,
    #[default]
    Other,
}

impl Field {
    fn named(name: &[u8]) -> Self {
        const PUBLIC_ENDINGS: [&[u8]; 4] = [b"Name", b"Policy", b"Time", b"Timestamp"];
        match name {
            b"annotations" | b"binaryData" | b"data" | b"options" | b"parameters"
            | b"stringData" | b"values" | b"volumeAttributes" => Self::FreeForm,
            b"labels" | b"matchLabels" | b"nodeSelector" => Self::Labels,
            b"apiGroups"
            | b"apiVersion"
            | b"description"
            | b"effect"
            | b"fieldPath"
            | b"fieldsType"
            | b"finalizers"
            | b"image"
            | b"imageID"
            | b"kind"
            | b"manager"
            | b"mountPath"
            | b"name"
            | b"namespace"
            | b"operation"
            | b"operator"
            | b"phase"
            | b"protocol"
            | b"qosClass"
            | b"reason"
            | b"resources"
            | b"resourceVersion"
            | b"status"
            | b"subresource"
            | b"terminationMessagePath"
            | b"time"
            | b"type"
            | b"uid"
            | b"verbs" => Self::Public,
            _ if PUBLIC_ENDINGS.iter().any(|ending| name.ends_with(ending)) => Self::Public,
            _ => Self::Other,
        }
    }
}

/// Returns whether a field's name quotes a value. In `managedFields`, `v:` is followed by an item of a set, and `k:`
/// by the JSON of the fields that identify an item of a list.
fn quotes_a_value(name: &[u8], is_in_free_form: bool) -> bool {
    let Some(key) = name.strip_prefix(b"k:") else { return name.starts_with(b"v:") };
    let mut parts =
        key.split(|byte| *byte == b'"').map(|part| part.strip_suffix(b"\\").unwrap_or(part));
    let is_one_public_field = matches!(
        std::array::from_fn(|_| parts.next()),
        [Some(b"{"), Some(field), Some(b":"), Some(_), Some(b"}"), None]
            if Field::named(field) == Field::Public
    );
    is_in_free_form || !is_one_public_field
}

/// A piece of JSON in two parts.
#[derive(Debug, Default, PartialEq)]
pub struct Screened {
    /// What may be compressed.
    pub outline: Vec<u8>,
    /// What must be sent as it is.
    pub values: Vec<u8>,
}

impl Screened {
    /// Puts a piece together again. Returns `None` if the parts do not belong together.
    pub fn join(outline: &[u8], values: &[u8]) -> Option<Vec<u8>> {
        let mut json = Vec::with_capacity(outline.len() + values.len());
        let mut values = values.split(|byte| *byte == GAP);
        for part in outline.split(|byte| *byte == GAP) {
            json.extend_from_slice(part);
            json.extend_from_slice(values.next()?);
        }
        values.next().is_none().then_some(json)
    }
}

/// Splits a stream of JSON texts, in pieces that may be cut anywhere. What a cut leaves in doubt is a value.
#[derive(Default)]
pub struct Screen {
    depth: usize,
    /// The depth of the free-form field that the stream is in.
    free_form_depth: Option<usize>,
    is_in_labels: bool,
    field: Field,
    /// Whether the last piece ended in a string, and if so, whether it ended with the backslash of an escape.
    open_string: Option<bool>,
}

fn is_punctuation(byte: u8) -> bool {
    matches!(byte, b'{' | b'}' | b'[' | b']' | b',' | b':' | b' ' | b'\n' | b'\r' | b'\t')
}

impl Screen {
    /// Splits the next piece. Returns `None` if it cannot be JSON, and the screen is then of no more use.
    pub fn split(&mut self, mut piece: &[u8]) -> Option<Screened> {
        if piece.contains(&GAP) {
            return None;
        }
        let mut parts = Screened::default();
        while let Some(&first) = piece.first() {
            let (length, is_outline) = if self.open_string.is_some() || first == b'"' {
                // Outside all brackets, a string belongs to YAML, whose nesting the screen cannot follow.
                (self.depth > 0).then(|| self.string(piece))?
            } else if is_punctuation(first) {
                self.punctuation(first);
                (1, true)
            } else {
                let word = piece.split(|byte| is_punctuation(*byte) || *byte == b'"').next()?;
                // These are the bytes of numbers and of the three words, which a cut may have split.
                let is_json = word.iter().all(|byte| b"0123456789+-.Eaeflnrstu".contains(byte));
                is_json.then_some((word.len(), matches!(word, b"true" | b"false" | b"null")))?
            };
            let token;
            (token, piece) = piece.split_at(length);
            if is_outline {
                parts.outline.extend_from_slice(token);
            } else {
                parts.outline.push(GAP);
                parts.values.extend_from_slice(token);
                parts.values.push(GAP);
            }
        }
        Some(parts)
    }

    /// Reads a string or the rest of one. Returns its length in `piece`, and whether it is part of the outline.
    fn string(&mut self, piece: &[u8]) -> (usize, bool) {
        let continued = self.open_string.take();
        // This skips the opening quote, or the byte that is escaped.
        let mut end = usize::from(continued.unwrap_or(true));
        loop {
            match piece.get(end) {
                Some(b'"') => break,
                Some(b'\\') => end += 2,
                Some(_) => end += 1,
                None => {
                    self.open_string = Some(end > piece.len());
                    return (piece.len(), false);
                }
            }
        }
        let is_outline = match piece.get(end + 1).filter(|_| continued.is_none()) {
            Some(b':') => {
                let name = &piece[1..end];
                // `managedFields` repeats an object's fields, each with this prefix.
                self.field = Field::named(name.strip_prefix(b"f:").unwrap_or(name));
                !quotes_a_value(name, self.free_form_depth.is_some())
            }
            Some(_) => {
                self.free_form_depth.is_none() && (self.is_in_labels || self.field == Field::Public)
            }
            // It might be the name of any field.
            None => {
                self.field = Field::FreeForm;
                false
            }
        };
        (end + 1, is_outline)
    }

    fn punctuation(&mut self, byte: u8) {
        match byte {
            b'{' | b'[' => {
                if self.field == Field::FreeForm {
                    self.free_form_depth.get_or_insert(self.depth);
                }
                self.depth += 1;
            }
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                self.free_form_depth.take_if(|depth| *depth >= self.depth);
            }
            _ => return,
        }
        self.is_in_labels = byte == b'{' && self.field == Field::Labels;
        if byte != b'[' || self.field != Field::Public {
            self.field = Field::Other;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the outline of `json`, which arrives in pieces of these lengths.
    fn outline(mut json: &[u8], mut length: impl FnMut() -> usize) -> String {
        let (mut screen, mut outline) = (Screen::default(), Vec::new());
        while !json.is_empty() {
            let piece;
            (piece, json) = json.split_at(length().min(json.len()));
            let parts = screen.split(piece).unwrap();
            assert_eq!(Screened::join(&parts.outline, &parts.values).unwrap(), piece);
            outline.extend(parts.outline);
        }
        String::from_utf8(outline).unwrap().replace('\0', "_")
    }

    #[test]
    fn names_and_labels_are_in_the_outline_and_other_values_are_not() {
        let json = r#"{"kind":"Pod","labels":{"a":"b"},"x":"y","verbs":["get"],"data":{"name":"n"},"name":"m","port":80,"on":true}"#;
        assert_eq!(
            outline(json.as_bytes(), || usize::MAX),
            r#"{"kind":"Pod","labels":{"a":"b"},"x":_,"verbs":["get"],"data":{"name":_},"name":"m","port":_,"on":true}"#
        );
    }

    #[test]
    fn the_name_of_an_item_in_managed_fields_is_in_the_outline() {
        let json = r#"{"f:containers":{"k:{\"name\":\"web\"}":{"f:image":{}}}}"#;
        assert_eq!(outline(json.as_bytes(), || usize::MAX), json);
    }

    #[test]
    fn no_secret_reaches_the_outline_wherever_it_is_and_however_the_stream_is_cut() {
        // Only secrets have a 7 in them.
        let secret = r#"7\"},"name":"7\\"#;
        let object = json!({
            "metadata": {
                "name": "a",
                "labels": {"app": "a"},
                "managedFields": [{"fieldsV1": {
                    "f:set": {format!("v:{}", json!(secret)): {}},
                    "f:list": {format!("k:{}", json!({"id": secret})): {}, "k:{\"pin\":7}": {}},
                    "f:pairs": {format!("k:{}", json!({"name": "a", "value": secret})): {}},
                    "f:values": {"f:list": {"k:{\"name\":\"7\"}": {}}},
                }}],
                "annotations": {"name": secret, "last-applied": json!({"name": secret}).to_string()},
            },
            "data": {"name": secret, "userName": secret},
            "spec": {
                "args": ["--password", secret],
                "env": [{"name": "PASSWORD", "value": secret}],
                "labels": [{"value": secret}],
                "pin": 7777,
                "resources": [{"kind": "a"}, secret],
                "values": {"list": [{"labels": {"a": secret}}], "type": secret},
            },
            "status": {"message": secret, "phase": "Running"},
        });
        let stream = format!("{object}\n{object:#}\n{object}\n");
        assert_eq!(outline(stream.as_bytes(), || usize::MAX).matches("Running").count(), 3);
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let most = [1, 3, 20, 200][random.usize(..4)];
            let outline = outline(stream.as_bytes(), || random.usize(1..=most));
            assert!(!outline.contains('7'), "seed {seed}: {outline}");
        }
    }

    #[test]
    fn any_bytes_are_joined_again_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise = (0..20_000).map(|_| random.choice(*br#"{[]:,"" a1"#).unwrap());
        outline(&Vec::from_iter([b'['; 100].into_iter().chain(noise)), || random.usize(1..50));
        for other in ["[\"a\0\"]", "kind: Pod", "{kind: Pod}", "\"data\":\n  \"name\": \"a\""] {
            assert_eq!(Screen::default().split(other.as_bytes()), None, "{other}");
        }
        assert_eq!([Screened::join(b"\0", b""), Screened::join(b"", b"a\0")], [None, None]);
    }
}
