//! JSON messages, each after its length in four bytes.

use std::io;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_BYTES: u32 = 64 << 10;

fn too_long(most: u32) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a message is longer than {most} bytes"))
}

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    encode_up_to(message, MAX_BYTES)
}

pub fn encode_up_to(message: &impl Serialize, most: u32) -> io::Result<Bytes> {
    let json = serde_json::to_vec(message)?;
    let length = u32::try_from(json.len())
        .ok()
        .filter(|length| *length <= most)
        .ok_or_else(|| too_long(most))?;
    Ok([&length.to_be_bytes(), &json[..]].concat().into())
}

pub async fn write(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?).await?;
    to.flush().await
}

/// Reads not one byte past the message, so another protocol can follow it.
pub async fn read<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    read_up_to(from, MAX_BYTES).await
}

pub async fn read_up_to<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    most: u32,
) -> io::Result<T> {
    let length = from.read_u32().await?;
    if length > most {
        return Err(too_long(most));
    }
    // Memory goes by what arrives, and not by what is announced.
    let mut json = Vec::new();
    if from.take(length.into()).read_to_end(&mut json).await? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(serde_json::from_slice(&json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_message_leaves_what_follows_it() {
        let bytes = [&encode(&"hi").unwrap()[..], b"rest"].concat();
        let mut reader = &bytes[..];
        assert_eq!(read::<String>(&mut reader).await.unwrap(), "hi");
        assert_eq!(reader, b"rest");
    }

    #[tokio::test]
    async fn a_long_message_is_refused_before_it_is_read() {
        let error = read::<String>(&mut &u32::MAX.to_be_bytes()[..]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
