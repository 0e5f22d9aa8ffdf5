//! JSON messages, each after its length in four bytes.

use std::io;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_BYTES: u32 = 64 << 10;

fn too_long() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a message is longer than {MAX_BYTES} bytes"),
    )
}

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    let json = serde_json::to_vec(message)?;
    let length = u32::try_from(json.len())
        .ok()
        .filter(|length| *length <= MAX_BYTES)
        .ok_or_else(too_long)?;
    Ok([&length.to_be_bytes(), &json[..]].concat().into())
}

pub async fn write(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?).await?;
    to.flush().await
}

/// Reads not one byte past the message, so another protocol can follow it.
pub async fn read<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = from.read_u32().await?;
    if length > MAX_BYTES {
        return Err(too_long());
    }
    let mut json = vec![0; length as usize];
    from.read_exact(&mut json).await?;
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
