//! Reading and writing Kubernetes' protobuf by field number, with no schema.

/// An object is this prefix and then an envelope, which has the object's body in field [`BODY`].
pub const MAGIC: &[u8] = b"k8s\0";
/// The number of the envelope's field that holds the object's body.
pub const BODY: u64 = 2;

/// The value of one field.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    /// A varint.
    Number(u64),
    /// A string, a nested message, or the bytes of a fixed-width number.
    Bytes(&'a [u8]),
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |value, digit| value << 7 | u64::from(digit & 0x7f)))
}

/// A message that is known to be well formed.
#[derive(Clone, Copy)]
pub struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    /// Checks the framing of `bytes`, and returns `None` if they are not a message.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = Self(bytes);
        while !rest.0.is_empty() {
            rest.next()?;
        }
        Some(Self(bytes))
    }

    /// Returns the bytes of each occurrence of the field `wanted`. Varints are skipped.
    pub fn all(self, wanted: u64) -> impl Iterator<Item = &'a [u8]> {
        self.filter_map(move |(number, field)| match field {
            Field::Bytes(bytes) if number == wanted => Some(bytes),
            _ => None,
        })
    }

    /// Returns the message with each occurrence of a field replaced by what `change` makes of it.
    pub fn edit(
        mut self,
        wanted: u64,
        change: impl Fn(Self) -> Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        while !self.0.is_empty() {
            let before = self.0;
            match self.next()? {
                (number, Field::Bytes(inner)) if number == wanted => {
                    out.extend(message(&[(number, &change(Self::read(inner)?)?)]));
                }
                _ => out.extend_from_slice(&before[..before.len() - self.0.len()]),
            }
        }
        Some(out)
    }

    /// Returns the message with more fields at its end.
    pub fn with(self, fields: &[(u64, &[u8])]) -> Vec<u8> {
        [self.0, &message(fields)].concat()
    }

    /// Returns the bytes of a field's last occurrence. A missing field is empty.
    pub fn bytes(self, number: u64) -> &'a [u8] {
        self.all(number).last().unwrap_or_default()
    }

    /// Returns a field as text, with invalid UTF-8 replaced. A missing field is empty.
    pub fn text(self, number: u64) -> String {
        String::from_utf8_lossy(self.bytes(number)).into_owned()
    }

    /// Returns a field as a nested message, or `None` if it is malformed. A missing field is an empty
    /// message.
    pub fn inner(self, number: u64) -> Option<Self> {
        Self::read(self.bytes(number))
    }
}

impl<'a> Iterator for Message<'a> {
    type Item = (u64, Field<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let key = varint(&mut self.0)?;
        let length = match key & 7 {
            0 => return Some((key >> 3, Field::Number(varint(&mut self.0)?))),
            1 => 8,
            2 => usize::try_from(varint(&mut self.0)?).ok()?,
            5 => 4,
            _ => return None,
        };
        Some((key >> 3, Field::Bytes(self.0.split_off(..length)?)))
    }
}

pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    out.push(value.to_le_bytes()[0]);
}

/// Encodes fields that are all texts or messages.
pub fn message(fields: &[(u64, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, bytes) in fields {
        put_varint(&mut out, number << 3 | 2);
        put_varint(&mut out, bytes.len() as u64);
        out.extend_from_slice(bytes);
    }
    out
}
