//! Converts S3's documents to and from XML.

use s3s::xml::{Deserialize, Deserializer, Serialize, Serializer};
use s3s::{S3Error, S3Result, s3_error};

pub(crate) fn write(document: &impl Serialize) -> S3Result<String> {
    let mut bytes = Vec::new();
    document.serialize(&mut Serializer::new(&mut bytes)).map_err(S3Error::internal_error)?;
    String::from_utf8(bytes).map_err(S3Error::internal_error)
}

pub(crate) fn read<T: for<'a> Deserialize<'a>>(text: &str) -> S3Result<T> {
    T::deserialize(&mut Deserializer::new(text.as_bytes()))
        .map_err(|error| s3_error!(error, MalformedXML, "The XML is not valid."))
}
