//! JSON messages, each prefixed with its length in four big-endian bytes.

use std::io;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_BYTES: u32 = 64 << 10;

fn too_long(max_bytes: u32) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a message is longer than {max_bytes} bytes"),
    )
}

/// Encodes `message` with its length prefix. It fails if the JSON is over 64 KiB.
pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    encode_up_to(message, MAX_BYTES)
}

/// Encodes `message` with its length prefix. It fails if the JSON is over `max_bytes`.
pub fn encode_up_to(message: &impl Serialize, max_bytes: u32) -> io::Result<Bytes> {
    let json = serde_json::to_vec(message)?;
    let length = u32::try_from(json.len())
        .ok()
        .filter(|length| *length <= max_bytes)
        .ok_or_else(|| too_long(max_bytes))?;
    Ok([&length.to_be_bytes(), &json[..]].concat().into())
}

/// Writes and flushes one message of up to 64 KiB.
pub async fn write(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?).await?;
    to.flush().await
}

/// Reads one message of up to 64 KiB. It reads no byte past the message, so another protocol can follow.
pub async fn read<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    read_up_to(from, MAX_BYTES).await
}

/// Reads one message as [`read`] does, with a limit of `max_bytes`.
pub async fn read_up_to<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    max_bytes: u32,
) -> io::Result<T> {
    let length = from.read_u32().await?;
    if length > max_bytes {
        return Err(too_long(max_bytes));
    }
    // The buffer grows with the bytes that arrive, and not with the announced length.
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
